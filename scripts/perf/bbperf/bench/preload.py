"""What the preload costs a process, beside the same process without it. preload_cost.c takes the times."""

import tempfile
from functools import partial
from pathlib import Path

from ..process import Word, run
from ..target import Target
from .comparison import Comparison
from .rig import Rig

NS_PER_US = 1000
WITHOUT = "no preload"


def median_ns(rig: Rig, *words: Word, env: dict[str, Word]) -> float:
    task, subject, *rest = words
    command = [rig.build.root / "test/preload_cost", task, subject, rig.seconds, *rest]
    return float(run(command, env=env, cpu=rig.client_cpu, timeout=rig.seconds + 120).stdout)


def call_ns(kind: str, preloaded: bool, rig: Rig) -> float:
    rig.freeze_servers()
    return median_ns(rig, "call", kind, env={"LD_PRELOAD": rig.build.preload if preloaded else ""})


def two_misses_ns(kind: str, rig: Rig) -> float:
    return 2 * call_ns(kind, False, rig)


def start_us(preloaded: bool, rig: Rig) -> float:
    rig.freeze_servers()
    return median_ns(rig, "start", rig.build.preload if preloaded else "", env={}) / NS_PER_US


def first_reply_us(task: str, rig: Rig) -> float:
    target = rig.server("preload", lambda: Target(rig.build, *rig.target_options, cores=[rig.target_cpu]))
    target.run("head -c 4096 /dev/urandom >/bb/first")
    return median_ns(rig, task, rig.build.preload, "/bb/first", env=target.env()) / NS_PER_US


def first_local_us(task: str, rig: Rig) -> float:
    rig.freeze_servers()
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(bytes(4096))
        return median_ns(rig, task, "", file.name, env={}) / NS_PER_US


def _call(kind: str, title: str) -> Comparison:
    sides = partial(call_ns, kind, True), partial(call_ns, kind, False)
    return Comparison(f"preload-{kind}", title, "ns", *sides, WITHOUT, 200, less_is_better=True, added=True)


def _miss(kind: str, title: str) -> Comparison:
    sides = partial(call_ns, kind, True), partial(two_misses_ns, kind)
    rival = f"two, {WITHOUT}"
    return Comparison(f"preload-{kind}", title, "ns", *sides, rival, 200, less_is_better=True, added=True)


def _first(task: str, title: str) -> Comparison:
    sides = partial(first_reply_us, task), partial(first_local_us, task)
    return Comparison(
        f"preload-first-{task}",
        title,
        "us",
        *sides,
        "a local file",
        25000,
        less_is_better=True,
        absolute=True,
    )


COMPARISONS = [
    Comparison(
        "preload-start",
        "a process that does nothing",
        "us",
        partial(start_us, True),
        partial(start_us, False),
        WITHOUT,
        goal=1000,
        less_is_better=True,
        added=True,
    ),
    _call("read", "local read of a byte"),
    _call("stat", "local stat"),
    _call("open", "local open or close"),
    _miss("miss", "local stat that fails"),
    _miss("miss-link", "the same beyond a link"),
    _miss("miss-directory", "the same in a missing directory"),
    _miss("miss-open", "local open that fails"),
    _first("stat", "exec to the first stat"),
    _first("read", "exec to the first data"),
]
