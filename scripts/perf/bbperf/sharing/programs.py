"""Ordinary programs for the preload to carry: `programs.py NAME DIRECTORY`. It imports nothing of ours."""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

MIB = 1 << 20
SAMPLE_BYTES = 116_000  # the mean size of an ImageNet picture, as the paper gives it


def write_then_read(directory: str) -> None:
    """The paper's benchmark. It runs until it is killed."""
    file = os.open(f"{directory}/{os.getpid()}", os.O_RDWR | os.O_CREAT)
    data = bytearray(10_000_000)
    while True:
        os.pwrite(file, data, 0)
        os.preadv(file, [data], 0)


def checkpoint(directory: str) -> None:
    """Four ranks compute, and then each writes 16 MiB."""
    block = bytes(4 * MIB)

    def save(rank: int) -> None:
        with open(f"{directory}/rank{rank}", "wb", buffering=0) as file:
            for _ in range(4):
                file.write(block)

    with ThreadPoolExecutor(4) as ranks:
        for _ in range(6):
            time.sleep(0.1)
            list(ranks.map(save, range(4)))


def small_reads(directory: str) -> None:
    """A training loop that reads one sample, and then works on it."""
    file = os.open(f"{directory}/samples", os.O_RDONLY)
    for step in range(100):
        os.pread(file, SAMPLE_BYTES, step * 37 % 100 * SAMPLE_BYTES)
        time.sleep(0.005)


def metadata(directory: str) -> None:
    """Makes, looks at, renames and removes files, with a little work for each."""
    for step in range(25):
        name = f"{directory}/part{step}"
        os.close(os.open(name, os.O_WRONLY | os.O_CREAT))
        os.stat(name)
        os.rename(name, f"{name}.done")
        os.unlink(f"{name}.done")
        time.sleep(0.02)


PROGRAMS: dict[str, Callable[[str], None]] = {
    each.__name__: each for each in (write_then_read, checkpoint, small_reads, metadata)
}

if __name__ == "__main__":
    start = time.monotonic()
    PROGRAMS[sys.argv[1]](sys.argv[2])
    print(time.monotonic() - start)
