"""Run under the preload: a parent and its children move data through one open file, and compare it."""

import ctypes
import os
import sys

SIZE = 1 << 20
# As an MPI library would have.
libraries = [ctypes.CDLL(name) for name in sys.argv[1:]]
fd = os.open("/bb/shared", os.O_RDWR | os.O_CREAT | os.O_TRUNC)


def exchange(slot):
    data = os.urandom(SIZE)
    assert os.pwrite(fd, data, slot * SIZE) == SIZE
    assert os.pread(fd, SIZE, slot * SIZE) == data
    return data


# The fabric is up, with registered memory, before the fork.
first = exchange(0)
if (child := os.fork()) == 0:
    assert os.pread(fd, SIZE, 0) == first
    # The same pages that the parent had registered.
    os.pwrite(fd, first, SIZE)
    exchange(2)
    os._exit(0)
exchange(3)
assert os.waitpid(child, 0)[1] == 0
assert os.pread(fd, SIZE, SIZE) == first
assert os.system("cmp -n 1048576 /bb/shared /bb/shared 0 1048576") == 0
exchange(4)
