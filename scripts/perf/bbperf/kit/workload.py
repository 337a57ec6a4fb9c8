"""FORGE's workloads: its JSON files, and the patterns of its paper."""

import difflib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from bbforward.channel import Failure

KIB = 1024
BLOCK_BYTES = 4096
REQUEST_BYTES_MAX = 2**30


@dataclass(frozen=True)
class Step:
    """What FORGE calls a pattern."""

    operation: str
    path: str  # relative
    shared: bool
    strided: bool = False
    total_size: int = 0
    request_size: int = 0
    validation: bool = False
    direct_io: bool = False
    stone_wall: float = 0

    @property
    def moves_data(self) -> bool:
        return self.operation in ("read", "write")

    def file_of(self, rank: int) -> str:
        return self.path if self.shared else f"{self.path}-{rank:03}"

    def requests(self, clients: int) -> int:
        """Of each client."""
        return self.total_size // clients // self.request_size

    def layout(self, rank: int, clients: int) -> tuple[int, int]:
        """The offset of a client's first request, and the distance to each next one."""
        size = self.request_size
        if self.strided:
            return rank * size, clients * size
        return rank * self.requests(clients) * size if self.shared else 0, size


@dataclass(frozen=True)
class Workload:
    name: str
    about: str
    phases: Sequence[tuple[int, Sequence[Step]]]  # each with its repetitions
    forwarders: int | None = None
    dispatchers: int = 16

    @property
    def transfers(self) -> list[Step]:
        return [step for _, steps in self.phases for step in steps if step.moves_data]


# ---- The paper's Table 2 ----


@dataclass(frozen=True)
class Pattern:
    nodes: int
    processes: int
    layout: str
    request_kib: int

    def workload(self, name: str, clients: int, bytes_each: int, stone_wall: float, direct: bool) -> Workload:
        shared, size = self.layout != OWN, self.request_kib * KIB
        total = max(bytes_each, size) * clients
        write = Step("write", "file", shared, self.layout == STRIDED, total, size, False, direct, stone_wall)
        steps = [Step("open", "file", shared), write, Step("close", "file", shared)]
        return Workload(name, f"{self.layout}, {self.request_kib} KiB", [(1, steps)])


OWN, CONTIGUOUS, STRIDED = "a file each", "shared, contiguous", "shared, strided"
PAPER_NODES, PAPER_CORES = 32, 48

PATTERNS = {
    "A": Pattern(32, 1536, OWN, 1024),
    "B": Pattern(32, 1536, OWN, 128),
    "C": Pattern(32, 1536, CONTIGUOUS, 1024),
    "D": Pattern(32, 1536, CONTIGUOUS, 4096),
    "E": Pattern(32, 1536, STRIDED, 512),
    "F": Pattern(16, 192, CONTIGUOUS, 32),
    "G": Pattern(16, 192, STRIDED, 128),
    "H": Pattern(8, 192, OWN, 8192),
    "I": Pattern(8, 192, STRIDED, 8192),
    "J": Pattern(16, 384, CONTIGUOUS, 128),
    "K": Pattern(16, 384, CONTIGUOUS, 8192),
    "L": Pattern(32, 384, STRIDED, 4096),
    "M": Pattern(32, 384, STRIDED, 512),
    "N": Pattern(8, 384, CONTIGUOUS, 4096),
    "O": Pattern(16, 768, CONTIGUOUS, 1024),
    "P": Pattern(32, 768, CONTIGUOUS, 1024),
    "Q": Pattern(16, 768, STRIDED, 1024),
    "R": Pattern(8, 96, OWN, 8192),
    "S": Pattern(8, 96, STRIDED, 6144),
    "T": Pattern(8, 96, CONTIGUOUS, 512),
}


def scale(pattern: Pattern, nodes: int, cores: int, least_nodes: int) -> tuple[int, int]:
    """
    The compute nodes, and the processes on each, that take the part of this machine that the pattern took of
    the paper's. With too few nodes for every I/O node to have one, each acts as several.
    """
    count = max(round(pattern.nodes * nodes / PAPER_NODES), least_nodes, 1)
    cores_each = cores * min(nodes / count, 1)
    return count, max(round(pattern.processes / pattern.nodes * cores_each / PAPER_CORES), 1)


# ---- JSON ----

_FILE_KEYS = ("path", "operation", "number_of_files")
_DATA_KEYS = ("spatiality", "total_size", "request_size", "validation", "direct_io", "stone_wall")


class _Object:
    """A JSON object whose every mistake is named with its place."""

    def __init__(self, value: Any, place: str, keys: Sequence[str]) -> None:
        self.place = place
        if not isinstance(value, dict):
            raise Failure(f"{place}: expected an object, not {json.dumps(value)[:40]}")
        self.fields: dict[str, Any] = value
        for key in value.keys() - keys:
            close = difflib.get_close_matches(key.lower(), keys, 1)
            remedy = f'did you mean "{close[0]}"?' if close else f"there are {', '.join(keys)}"
            raise Failure(f"{place}: {json.dumps(key)} is not a key; {remedy}")

    def get(self, key: str, default: Any = None) -> Any:
        if key not in self.fields and default is None:
            raise Failure(f'{self.place}: "{key}" is missing')
        return self.fields.get(key, default)

    def wrong(self, key: str, wanted: str) -> Failure:
        return Failure(f'{self.place}: "{key}" is {json.dumps(self.fields[key])[:60]}; it must be {wanted}')

    def number(self, key: str, least: int, most: int, default: int | None = None) -> int:
        value = self.get(key, default)
        if not isinstance(value, int | float) or not least <= value <= most or value != int(value):
            raise self.wrong(key, f"a whole number from {least} to {most}")
        return int(value)

    def choice(self, key: str, *choices: str) -> str:
        if self.get(key) not in choices:
            raise self.wrong(key, " or ".join(f'"{choice}"' for choice in choices))
        return str(self.get(key))

    def items(self, key: str) -> list[tuple[int, Any]]:
        if not isinstance(value := self.get(key), list) or not value:
            raise self.wrong(key, "a list with something in it")
        return list(enumerate(value, 1))


def _read_path(pattern: _Object) -> str:
    text = pattern.get("path")
    path = PurePosixPath(text.lstrip("/") if isinstance(text, str) and text.isprintable() else "")
    if not path.parts or ".." in path.parts:
        raise pattern.wrong("path", 'the name of a file, without ".."')
    return str(path)


def _read_step(value: Any, place: str) -> Step:
    pattern = _Object(value, place, _FILE_KEYS + _DATA_KEYS)
    operation = pattern.choice("operation", "open", "close", "read", "write")
    shared = pattern.choice("number_of_files", "individual", "shared") == "shared"
    if operation in ("open", "close"):
        return Step(operation, _read_path(pattern), shared)
    step = Step(
        operation,
        _read_path(pattern),
        shared,
        pattern.choice("spatiality", "contiguous", "strided") == "strided",
        pattern.number("total_size", 1, 2**62),
        pattern.number("request_size", 1, REQUEST_BYTES_MAX),
        pattern.number("validation", 0, 1, 0) == 1,
        pattern.number("direct_io", 0, 1, 0) == 1,
        pattern.number("stone_wall", 0, 10**6, 0),
    )
    if step.strided and not shared:
        raise pattern.wrong("spatiality", '"contiguous" for individual files')
    if step.direct_io and step.request_size % BLOCK_BYTES:
        raise pattern.wrong("request_size", f'a multiple of {BLOCK_BYTES} with "direct_io"')
    return step


def _read_phase(value: Any, place: str) -> tuple[int, list[Step]]:
    phase = _Object(value, place, ("repetitions", "patterns"))
    steps = [_read_step(each, f"{place}, pattern {index}") for index, each in phase.items("patterns")]
    return phase.number("repetitions", 1, 10**6, 1), steps


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    for key in keys:
        if keys.count(key) > 1:
            raise ValueError(f"{json.dumps(key)} is given twice in one object")
    return dict(pairs)


def load(path: Path) -> Workload:
    try:
        value = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise Failure(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Failure(f"{path} is not valid JSON: {error}") from None
    top = _Object(value, str(path), ("forwarders", "handlers", "dispatchers", "phases"))
    top.number("handlers", 1, 1024, 1)
    workload = Workload(
        str(path),
        "a FORGE workload",
        [_read_phase(each, f"{path}, phase {index}") for index, each in top.items("phases")],
        top.number("forwarders", 0, 1024) if "forwarders" in top.fields else None,
        top.number("dispatchers", 1, 1024, 16),
    )
    if not workload.transfers:
        raise Failure(f"{path} neither reads nor writes, so there is nothing to measure")
    return workload
