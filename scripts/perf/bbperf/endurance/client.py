"""
A client of the soak, run under the preload: client.py MOUNT_DIR MIRROR_DIR SEED PAUSE_MS.

It makes each step in both directories, and then compares a file of the two. A step follows from its number,
and the mirror notes which is under way. So after a kill its successor makes that one again, and then every
file must be the same. It ends, with the last comparison, when the mirror has a file called "stop".
"""

import os
import random
import sys
import time
from pathlib import Path

FILES = 8
FILE_BYTES = 2 << 20


def write_all(fd: int, data: bytes) -> None:
    if os.write(fd, data) != len(data):
        raise OSError("a write was cut short")


def make_step(directory: Path, log: int, seed: str) -> None:
    """All but the append to the log come to the same when made twice."""
    draw = random.Random(seed)
    path = directory / str(draw.randrange(FILES))
    data = draw.randbytes(int(2 ** draw.uniform(0, 20)))
    kind = draw.choice(["write", "write", "write", "truncate", "replace"])
    fd = os.open(directory / "new" if kind == "replace" else path, os.O_RDWR | os.O_CREAT)
    if kind == "write":
        os.lseek(fd, draw.randrange(FILE_BYTES - len(data)), os.SEEK_SET)
        write_all(fd, data)
    elif kind == "truncate":
        os.ftruncate(fd, draw.randrange(FILE_BYTES))
    else:
        write_all(fd, data)
        os.ftruncate(fd, len(data))
        os.rename(directory / "new", path)
    os.close(fd)
    write_all(log, data[:1])


def compare(mount: Path, mirror: Path, name: str) -> None:
    ours, theirs = (
        (each / name).read_bytes() if (each / name).exists() else None for each in (mount, mirror)
    )
    if ours != theirs:
        sys.exit(f"{mount / name} differs from {mirror / name}")


def main(mount: Path, mirror: Path, seed: str, pause_seconds: float) -> None:
    names = [*map(str, range(FILES)), "log"]
    mount.mkdir(exist_ok=True)
    logs = {each: os.open(each / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) for each in (mount, mirror)}
    # The mirror's log, which is written last, has a byte for each step that is done.
    first = step = os.fstat(logs[mirror]).st_size
    if os.fstat(logs[mount]).st_size not in (step, step + 1):
        sys.exit(f"{mount}/log does not have the {step} appends that were acknowledged")
    os.ftruncate(logs[mount], step)
    while True:
        for directory, log in logs.items():
            make_step(directory, log, f"{seed} {step}")
        stopping = (mirror / "stop").exists()
        for name in names if stopping or step == first else [random.choice(names)]:
            compare(mount, mirror, name)
        if stopping:
            return
        step += 1
        time.sleep(pause_seconds)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]) / 1000)
