"""The memory that many empty files take in a real target, and the time from kill -9 until it serves again."""

import stat
import statistics
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from .. import wire
from ..build import Build
from ..process import Failure
from ..target import Target
from .readings import Row, resident_bytes

DEVICE_BYTES_PER_FILE = 8 << 10  # a store's log, which bounds its files, is a fixed part of its device
DEVICE_BYTES_MIN = 64 << 20
FILES_PER_DIRECTORY = 1000
BATCH = 256
RESTARTS = 3
# With fewer, a target's fixed costs outweigh those of its files.
JUDGED_FILES_MIN = 100_000


class Cost(NamedTuple):
    resident_bytes: int
    start_seconds: float


def path_of(number: int) -> bytes:
    return b"/tree/%04d/file-%011d\0" % (number // FILES_PER_DIRECTORY, number)


def send(session: wire.Session, requests: Iterable[bytes]) -> None:
    """In batches, each of which shares a few commits."""
    rest = iter(requests)
    while batch := list(islice(rest, BATCH)):
        session.socket.sendall(b"".join(batch))
        for _ in batch:
            if (reply := session.receive()) is None or reply.status != 0:
                raise Failure(f"a request about one of the files was answered with {reply}")


def create(target: Target, numbers: range) -> None:
    directories = [path_of(n).rpartition(b"/")[0] + b"\0" for n in numbers if n % FILES_PER_DIRECTORY == 0]
    with wire.Session(target) as session:
        send(session, (wire.record(wire.MKDIR, path, arg=(0, 0o755)) for path in directories))
        send(session, (wire.record(wire.MKNOD, path_of(n), arg=(0, stat.S_IFREG | 0o644)) for n in numbers))


def crash(target: Target, count: int) -> Cost:
    times = []
    for _ in range(RESTARTS):
        target.kill()
        began = time.monotonic()
        target.start()
        times.append(time.monotonic() - began)
    cost = Cost(resident_bytes(target.process), statistics.median(times))
    with wire.Session(target) as session:
        send(session, (wire.record(wire.STAT, path_of(n)) for n in range(count - 1, -1, -97)))
    return cost


def measure(directory: Path, count: int) -> list[Row]:
    device, tenth = directory / "files", count // 10 or 1
    with device.open("wb") as sparse:
        sparse.truncate(max(count * DEVICE_BYTES_PER_FILE, DEVICE_BYTES_MIN))
    with Target(Build(), devices=[device], idle="sleep") as target:
        target.run(["mkdir", "/bb/tree"])
        empty = crash(target, 0)
        create(target, range(tenth))
        few = crash(target, tenth)
        create(target, range(tenth, count))
        served_bytes = (resident_bytes(target.process) - empty.resident_bytes) / count
        many = crash(target, count)
    device.unlink()

    few_bytes, many_bytes = (
        (c.resident_bytes - empty.resident_bytes) / n for c, n in ((few, tenth), (many, count))
    )
    starts = (
        f"{many.start_seconds:.2f} s; {few.start_seconds:.2f} at {tenth:,}, {empty.start_seconds:.2f} at 0"
    )
    is_judged = count >= JUDGED_FILES_MIN
    return [
        Row(
            f"memory for each of {count:,} files, after a crash",
            "400 bytes",
            f"{many_bytes:.0f} bytes; {few_bytes:.0f} at {tenth:,}",
            many_bytes <= 400 if is_judged else None,
        ),
        Row("the same in the run that made them", "", f"{served_bytes:.0f} bytes"),
        Row("from kill -9 to serving", "5 s", starts, many.start_seconds < 5 if is_judged else None),
    ]
