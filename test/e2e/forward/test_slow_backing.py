"""An I/O node over a file system that is slow, full or hung."""

import contextlib
import errno
import signal
import socket
import struct

import pytest
from target.wire import checksum

from bbperf.process import wait_until
from bbperf.slow_store import SlowStore, why_no_fuse
from bbperf.wire import STAT, Session, record

PING, OPEN, WRITE = 2, 3, 27
CREATE = 7
MIB = 1 << 20
ENDLESS = {"rw": "randwrite", "bs": "128k", "size": "16m", "time_based": 1, "runtime": 600}


@pytest.fixture
def store(build, no_leak_check):
    if why := why_no_fuse():
        pytest.skip(f"needs FUSE: {why}")
    with SlowStore(build, "64M") as made:
        yield made


@pytest.fixture
def io_node(store, make_io_node):
    return make_io_node("--forward-direct", directory=store.path)


def test_a_hung_store_stalls_no_reactor_and_loses_nothing(store, io_node):
    job = {"filename": "/bb/f", "rw": "write", "bs": "1k", "size": "1m", "iodepth": 256, "verify": "crc32c"}
    store.set_speed("64KiB/s")
    io_node.rpc("bbtarget_set_reactor", budget_us=1)

    def await_in_flight(count):
        wait_until(lambda: io_node.rpc("bbtarget_get_reactors")[0]["in_flight"] == count, f"{count} requests")

    with io_node.start_fio(job) as writer:
        wait_until(lambda: io_node.rpc("bbtarget_get_forwarding")["writes"], "the first write")
        with store.hung(), Session(io_node) as waiting:
            # A lone job is not held to the budget, and its data leaves buffers for metadata.
            await_in_flight(144)
            waiting.socket.sendall(b"".join(record(STAT, b"missing-%d\0" % n) for n in range(100)))
            await_in_flight(144 + 48)
            with Session(io_node) as other:
                assert other.call(PING).status == 0
            assert io_node.status()["ready"] and writer.returncode is None
            store.set_speed("100GiB/s")
        writer.wait()


def test_the_waiting_writes_of_a_client_that_has_died_are_dropped(store, io_node):
    io_node.rpc("bbtarget_set_forwarding", dispatchers=1, order="arrival")
    with Session(io_node) as doomed:
        file = struct.unpack_from("<3Q", doomed.call(OPEN, b"f\0", arg=(CREATE, 0o644)).payload)
        with store.hung():
            for offset in range(8):
                write = record(WRITE, b"x", file=file, offset=offset, size=1, checksum=checksum(b"x"))
                doomed.socket.sendall(write)
            wait_until(lambda: io_node.rpc("bbtarget_get_forwarding")["writes"] == 8, "the writes to wait")
            doomed.socket.shutdown(socket.SHUT_RDWR)
            wait_until(lambda: io_node.status()["open_files"] == 0, "its session to end")
    wait_until(lambda: io_node.rpc("bbtarget_get_reactors")[0]["in_flight"] == 0, "them to end")
    assert (store.path / "f").read_bytes() == b"x"


def test_metadata_overtakes_its_job_s_waiting_data(io_node):
    io_node.rpc("fairshare_set_job", id="a", cap_bytes_per_sec=1024)
    env = io_node.env(job_id="a")
    with io_node.start_fio({"filename": "/bb/f", "iodepth": 64, **ENDLESS}, env=env):
        wait_until(lambda: io_node.jobs()["a"]["queued"] >= 32, "the data to wait")
        assert io_node.run("mkdir /bb/d; ls /bb", env=env).stdout == "d\nf\n"
        assert io_node.jobs()["a"]["queued"] >= 32


def test_it_stops_though_the_store_hangs(store, io_node):
    with Session(io_node) as session, store.hung():
        session.socket.sendall(record(STAT, b"missing\0"))
        wait_until(lambda: io_node.rpc("bbtarget_get_reactors")[0]["in_flight"], "the call to start")
        io_node.process.signal(signal.SIGTERM)
        wait_until(lambda: "left 1 calls unanswered" in io_node.log, "it to give up")
    assert io_node.process.wait(check=False).returncode == 1


def test_a_full_store_fails_the_write_and_then_serves_on(io_node):
    job = {
        "filename": "/bb/f",
        "rw": "write",
        "bs": "32k",
        "size": "128m",
        "iodepth": 16,
        "fallocate": "none",
    }
    assert io_node.fio(job, check=False).jobs[0].error == errno.ENOSPC
    io_node.run("rm /bb/f")
    wait_until(lambda: io_node.run("echo x >/bb/g", check=False).returncode == 0, "the space to return")


def test_jobs_share_the_store_by_the_policy(store, io_node):
    """The small job keeps eight times as much in flight, which without the policy would win."""
    store.set_speed("20MiB/s")
    with contextlib.ExitStack() as stack:
        for name, size, depth in (("large", 4, 16), ("small", 1, 128)):
            env = io_node.env(job_id=name, job_size=size)
            stack.enter_context(
                io_node.start_fio({"filename": f"/bb/{name}", "iodepth": depth, **ENDLESS}, env=env)
            )

        def written(least):
            counts = [io_node.jobs().get(name, {}).get("write_bytes", 0) for name in ("large", "small")]
            return counts if min(counts) > 0 and sum(counts) >= least else None

        begun = wait_until(lambda: written(0), "both to write")
        first = wait_until(lambda: written(sum(begun) + 30 * MIB), "the costs to be learnt")
        last = wait_until(lambda: written(sum(first) + 30 * MIB), "progress")
    assert last[0] - first[0] > 2 * (last[1] - first[1]) > 0
