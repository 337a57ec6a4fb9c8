"""The target and the client on the system's shared libfabric, which on Debian loads the PSM libraries."""

import json
import signal
import sys
from pathlib import Path

import pytest

from bbperf.build import Build
from bbperf.process import run, wait_until
from bbperf.target import Target

MIB = 1 << 20

# Prints the handlers that differ after the first data has moved, by libc's own account.
MOVES_DATA = """
import ctypes, json, os, signal, sys

def handlers():
    actions = {number: ctypes.create_string_buffer(256) for number in range(1, 32)}
    for number, action in actions.items():
        ctypes.CDLL(None).sigaction(number, None, action)
    return {number: action.raw[:8] for number, action in actions.items()}

signal.signal(signal.SIGTERM, lambda *_: None)
signal.signal(signal.SIGILL, signal.SIG_IGN)
if "own" in sys.argv:
    own = ctypes.CDLL("libfabric.so.1", ctypes.RTLD_GLOBAL)
    own.fi_getinfo(1 << 16 | 17, None, None, ctypes.c_uint64(0), None, ctypes.byref(ctypes.c_void_p()))
before = handlers()
data = os.urandom(1 << 20)
with open("/bb/data", "w+b", buffering=0) as file:
    file.write(data)
    assert os.pread(file.fileno(), len(data), 0) == data
assert "libfabric.so.1" in open("/proc/self/maps").read()
print(json.dumps([number for number, handler in handlers().items() if handler != before[number]]))
"""


@pytest.fixture(scope="module")
def system_target(build):
    with Target(Build(build.root / "test/posix/system-libfabric"), idle="sleep") as target:
        yield target
        target.stop()


def move_data(target, *words, **env):
    """Returns the process, and the bytes that went over the fabric."""
    before = target.status()["fabric_bytes"]
    process = target.run([sys.executable, "-c", MOVES_DATA, *words], env=env)
    assert json.loads(process.stdout) == []
    return process, target.status()["fabric_bytes"] - before


def caught_signals(pid):
    (line,) = (line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "SigCgt" in line)
    return {number for number in range(1, 32) if int(line.split()[1], 16) >> (number - 1) & 1}


@pytest.mark.parametrize("words", [[], ["own"]], ids=["alone", "after the program's own use"])
def test_data_moves_and_the_programs_handlers_stay(system_target, words):
    process, fabric_bytes = move_data(system_target, *words)
    assert (process.stderr, fabric_bytes) == ("", 2 * MIB)


def test_a_provider_that_is_hidden_costs_speed_and_one_line(system_target):
    process, fabric_bytes = move_data(system_target, "own", FI_PROVIDER="cxi")
    assert fabric_bytes == 0
    assert process.stderr.count("\n") == 1 and "FI_PROVIDER" in process.stderr


def test_the_bundled_client_reaches_it_beside_the_programs_own_libfabric(system_target, build):
    _, fabric_bytes = move_data(system_target, "own", FI_PROVIDER="cxi", LD_PRELOAD=build.preload)
    assert fabric_bytes == 2 * MIB or "libfabric.so" in run(["ldd", build.bbtarget]).stdout


def test_fio_verifies_its_data(system_target):
    job = {"filename": "/bb/fio", "size": "16m", "rw": "randwrite", "bsrange": "4k-1m", "iodepth": 16}
    result = system_target.fio(job | {"verify": "crc32c"}).jobs[0]
    assert result.read.bytes == result.write.bytes > 0


def test_a_client_without_the_preload_keeps_its_signals(system_target):
    job = {"filename": "/bb/slow", "size": "1m", "rw": "write", "rate_iops": 100, "thread": 1}
    before = system_target.status()["fabric_bytes"]
    with system_target.start_fio(job | {"time_based": 1, "runtime": 100}) as fio:
        wait_until(lambda: system_target.status()["fabric_bytes"] > before, "the first write")
        assert not caught_signals(fio.pid) & {signal.SIGSEGV, signal.SIGABRT}


def test_a_crash_of_the_target_is_not_caught(system_target):
    assert "libfabric.so.1" in Path(f"/proc/{system_target.process.pid}/maps").read_text()
    assert not caught_signals(system_target.process.pid) & {signal.SIGSEGV, signal.SIGABRT}
