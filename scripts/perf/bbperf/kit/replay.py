"""One run of a FORGE workload, through some I/O nodes or none."""

import dataclasses
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bbforward import targets
from bbforward.allocation import Allocation, Node
from bbforward.channel import Failure, Message
from bbforward.targets import Target

from .pool import Outcome, Seat, WorkerPool
from .workload import BLOCK_BYTES, Step, Workload

COUNTERS = ("reads", "writes", "backing_reads", "backing_writes")


@dataclass(frozen=True)
class Case:
    """A workload, and the number of processes on each of its compute nodes."""

    workload: Workload
    processes: Sequence[int]

    def __post_init__(self) -> None:
        for step in self.workload.transfers:
            if step.requests(self.clients) == 0:
                raise Failure(
                    f'{self.workload.name}: a "total_size" of {step.total_size} leaves {self.clients} '
                    f"clients less than a request of {step.request_size} each; lower --clients"
                )

    @property
    def clients(self) -> int:
        return sum(self.processes)


def _variables(io_nodes: Sequence[Target], backing: Path, index: int, count: int) -> dict[str, str]:
    if not io_nodes:
        return {}
    address = io_nodes[index * len(io_nodes) // count].address
    return {"LD_PRELOAD": targets.preload(), "BBIO_MOUNT": str(backing), "BBIO_SERVERS": address}


def _count(io_nodes: Sequence[Target]) -> dict[str, int]:
    figures = [io_node.rpc("bbtarget_get_forwarding") for io_node in io_nodes]
    return {name: sum(each[name] for each in figures) for name in COUNTERS}


class _Run:
    def __init__(self, pool: WorkerPool, directory: Path) -> None:
        self.pool = pool
        self.directory = directory
        self.whole: set[tuple[str, bool, int]] = set()  # files, and the size up to which they have no gap

    def _paths(self, step: Step) -> list[str]:
        return [str(self.directory / step.file_of(rank)) for rank in range(self.pool.size)]

    def _transfer(self, step: Step) -> Outcome:
        paths, count = self._paths(step), step.requests(self.pool.size)
        common = {
            "writes": step.operation == "write",
            "size": step.request_size,
            "count": count,
            "direct": step.direct_io,
            "validate": step.validation,
            "stone_wall_sec": step.stone_wall,
        }

        def arguments_of(rank: int) -> Message:
            first, stride = step.layout(rank, self.pool.size)
            return {"path": paths[rank], "first": first, "stride": stride, **common}

        size = count * step.request_size
        is_there = any(each[:2] == (step.path, step.shared) and each[2] >= size for each in self.whole)
        if step.operation == "read" and not is_there:
            self._transfer(dataclasses.replace(step, operation="write", stone_wall=0))
        self.pool.on_paths("open", paths)
        outcome = self.pool.step("transfer", arguments_of)
        if all(answer["bytes"] == size for answer in outcome.answers):
            self.whole.add((step.path, step.shared, size))
        return outcome

    def take(self, step: Step) -> Message:
        (self.directory / step.path).parent.mkdir(parents=True, exist_ok=True)
        outcome = (
            self._transfer(step) if step.moves_data else self.pool.on_paths(step.operation, self._paths(step))
        )
        return {
            "operation": step.operation,
            "bytes": sum(answer.get("bytes", 0) for answer in outcome.answers),
            "seconds": outcome.seconds,
            "client_seconds": [answer["seconds"] for answer in outcome.answers],
        }

    def close_all(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self.pool.on_paths("close", self._paths(step))


def replay(
    allocation: Allocation, computing: Sequence[Node], io_nodes: Sequence[Target], backing: Path, case: Case
) -> Message:
    """Its files lie in a new directory below `backing`, which is removed afterwards."""
    workload = case.workload
    direct = any(step.direct_io for step in workload.transfers)
    for io_node in io_nodes:
        io_node.rpc("bbtarget_set_forwarding", dispatchers=workload.dispatchers, direct=direct)
    count = len(case.processes)
    seats = [
        Seat(computing[index % len(computing)], _variables(io_nodes, backing, index, count), processes)
        for index, processes in enumerate(case.processes)
    ]
    with (
        tempfile.TemporaryDirectory(prefix="bbkit-", dir=backing, ignore_cleanup_errors=True) as directory,
        WorkerPool(allocation, seats) as pool,
    ):
        pool.warm_up(directory, BLOCK_BYTES)
        pool.prepare(max(step.request_size for step in workload.transfers))
        before = _count(io_nodes)
        run = _Run(pool, Path(directory))
        taken = [run.take(step) for times, steps in workload.phases for _ in range(times) for step in steps]
        run.close_all([step for _, steps in workload.phases for step in steps])
        counted = {name: value - before[name] for name, value in _count(io_nodes).items()}
    moving = [step for step in taken if step["bytes"]]
    rate = sum(step["bytes"] for step in moving) / sum(step["seconds"] for step in moving)
    return {"bytes_per_sec": rate, **counted, "steps": taken}
