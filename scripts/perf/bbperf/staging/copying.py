"""bbstage against cp -r under the preload, between one local directory and one target, in turns."""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..build import Build
from ..process import Failure, run
from ..sharing.results import Row
from ..target import Target

KIB, MIB = 1 << 10, 1 << 20
AIM = 0.9
FILES_PER_DIRECTORY = 200


def plant(top: Path, count: int, size: int) -> None:
    data = os.urandom(min(size, MIB))
    for index in range(count):
        directory = top / str(index // FILES_PER_DIRECTORY)
        directory.mkdir(parents=True, exist_ok=True)
        with open(directory / str(index), "wb") as file:
            for _ in range(size // len(data)):
                file.write(data)


def compare(target: Target, backing: Path, rounds: int, name: str) -> list[Row]:
    """
    The source is in the page cache for both. Nothing is left to be written back when a clock starts.
    The copies stay to the end, since ext4 may be slow to make files just after many were removed.
    """
    source = backing / "source"
    seconds: dict[str, list[float]] = {}

    def timed(what: str, action: Callable[[], object]) -> None:
        began = time.monotonic()
        action()
        seconds.setdefault(what, []).append(time.monotonic() - began)

    def sync() -> None:
        run(["sync", "-f", backing])

    sync()
    for number in range(rounds):
        plain, staged = backing / f"plain{number}", backing / f"staged{number}"
        timed("cp in", lambda: target.run(["cp", "-r", source, "/bb/tree"]))
        target.run("rm -r /bb/tree")
        timed("in", lambda: target.bbstage("in", source, "/bb/tree"))
        timed("cp out", partial(target.run, ["cp", "-r", "/bb/tree", plain]))
        timed("sync", sync)
        timed("out", partial(target.bbstage, "out", "/bb/tree", staged))
        if run(["diff", "-rq", source, staged], check=False).returncode != 0:
            raise Failure("the tree that came back differs")
        sync()
        target.run("rm -r /bb/tree")
    seconds["cp out, sync"] = [a + b for a, b in zip(seconds["cp out"], seconds["sync"], strict=True)]

    def row(title: str, ours: str, theirs: str) -> Row:
        own, other = statistics.median(seconds[ours]), statistics.median(seconds[theirs])
        measured = f"{other / own:.2f} ({own:.2f} s against {other:.2f} s)"
        return Row(f"{name} {title}", "", f"at least {AIM}", measured, other / own >= AIM)

    return [
        row("in, against `cp -r`", "in", "cp in"),
        row("out, against `cp -r` and `sync`", "out", "cp out, sync"),
        row("out, against `cp -r` with no sync", "out", "cp out"),
    ]


def measure(directory: Path, rounds: int, shrink: int) -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory(prefix="bb-staging-", dir=directory) as name:
        backing = Path(name)
        with Target(
            Build(), "--backing", backing, devices=[f"ram:{640 // shrink + 64}M"], idle="sleep"
        ) as target:
            for count, size in ((4, max(128 // shrink, 1) * MIB), (4000 // shrink, 16 * KIB)):
                plant(backing / "source", count, size)
                spelt = f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"
                rows += compare(target, backing, rounds, f"{count} files of {spelt}")
                for tree in backing.iterdir():
                    shutil.rmtree(tree)
    return rows
