"""Operators' calls from one target to the others."""

import contextlib
import ctypes
import hashlib
import json
import os
import random
import signal
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import wire
from drives import Drive, await_health, bdev_config, stop_sick
from wire import Wire

from bbctl import cluster as ctl
from bbctl import rpc
from bbperf.process import wait_until

RELAY, PEER, OPERATOR = 49, 4, 8
CALL, PUSH = 0, 1
EPERM, EINVAL, EREMOTEIO = 1, 22, 121
KEPT = {"result": True}
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207


def relayed(through, name):
    return ctl.Relayed(rpc.Client(str(through.socket)), name)


def register_jobs(target, count):
    """A push has the last 64 of these, of over 600 bytes each."""
    for number in range(count):
        label = f"{number:04}" * 30
        target.rpc("fairshare_set_job", id=label, user=label, group=label, account=label, size=number + 1)


def test_calls_and_answers_may_be_larger_than_a_message(make_cluster):
    cluster = make_cluster(2)
    register_jobs(cluster[0], 300)
    assert cluster[0].rpc("bbtarget_push_settings") == {"t0": KEPT, "t1": KEPT}
    config = relayed(cluster[0], "t1").call("framework_get_config", {"name": "bdev"})
    assert len(json.dumps(config)) > 128 * 1024
    assert config == cluster[1].rpc("framework_get_config", name="bdev")


def test_members_that_are_silent_do_not_hold_up_the_one_that_is_listed_after_them(make_cluster):
    cluster = make_cluster(2, start=False)
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(300)]
        silent = {f"s{i}": port.getsockname()[1] for i, port in enumerate(ports)}
        first, last = cluster.file.read_text().splitlines(keepends=True)
        cluster.file.write_text(
            first + "".join(f"{name} 127.0.0.1:{silent[name]}\n" for name in silent) + last
        )
        cluster.start()
        register_jobs(cluster[0], 64)
        missed = dict.fromkeys(silent, {"missed": "it does not answer"})
        assert cluster[0].rpc("bbtarget_push_settings") == {"t0": KEPT, "t1": KEPT, **missed}


@contextlib.contextmanager
def reactor_blocked(target):
    """Stops its first thread, and no other."""

    def trace(request):
        return ctypes.CDLL(None).ptrace(request, target.process.pid, None, None)

    assert trace(PTRACE_SEIZE) == 0 and trace(PTRACE_INTERRUPT) == 0
    os.waitpid(target.process.pid, 0)
    try:
        yield
    finally:
        assert trace(PTRACE_DETACH) == 0


def test_a_target_whose_reactor_is_blocked_for_a_while_is_neither_missed_nor_written_off(make_cluster):
    cluster = make_cluster(3)
    blocked = next(each for each in cluster if each.name != cluster.rpc("bbtarget_get_cluster")["hub"])
    asker = next(each for each in cluster if each is not blocked)
    with ThreadPoolExecutor(2) as pool, reactor_blocked(blocked):
        wait_until(lambda: not asker.members()[blocked.name]["up"], "it to be missed")
        write_off = pool.submit(asker.rpc, "bbtarget_write_off", name=blocked.name)
        push = pool.submit(asker.rpc, "bbtarget_push_settings")
        time.sleep(1.5)
        state = asker.members()[blocked.name]["state"]
    assert state == "active" and push.result()[blocked.name] == KEPT
    with pytest.raises(rpc.RpcError, match="is up"):
        write_off.result()


def test_a_call_is_no_job_and_no_client(make_cluster):
    cluster = make_cluster(2)
    for name in ("t0", "t1"):
        other = relayed(cluster[0], name)
        wait_until(lambda other=other: other.call("bbtarget_get_status")["clients"] == 0, "no client")
        assert all(job.startswith("bbtarget-") for job in cluster[name].jobs())


def test_a_target_whose_queues_are_stuck_behind_its_drive_still_answers(make_cluster, scratch):
    drive = Drive(scratch)
    cluster = make_cluster(0, start=False)
    config = bdev_config(scratch / "config", *drive.calls)
    stuck = cluster.add("--json", config, "--device-timeout", "8", devices=[drive.spec])
    other = cluster.add()
    cluster.start()
    with Wire(stuck) as client:
        wait_until(lambda: client.call(wire.MKDIR, b"d\0", arg=(0, 0o755)).status == 0, "its lease")
        file = client.open(b"f")
        assert client.write(file, b"data").status == 0
        drive.hang(stuck, "read")
        reads = (wire.record(wire.READ, file=file, size=4, tag=tag) for tag in range(1000))
        client.socket.sendall(b"".join(reads))
        await_health(stuck, "stalled")
        assert stuck.jobs()["wire"]["queued"] > 0
        assert relayed(other, stuck.name).call("bbtarget_get_status")["health"] == "stalled"
    stop_sick(stuck)


def test_a_slow_call_is_awaited_until_its_timeout_or_the_stop(make_cluster):
    """A write-off takes 7 s, also when it is repeated."""
    cluster = make_cluster(4)
    cluster[3].kill()
    wait_until(lambda: not cluster[1].members()["t3"]["up"], "t3 to be missed")

    def write_off(through, **how):
        call = {"method": "bbtarget_write_off", "params": '{"name": "t3"}', "targets": "t1"}
        return through.rpc("bbtarget_relay", **call, **how)["t1"]

    with ThreadPoolExecutor(2) as pool:
        patient, stopped = pool.submit(write_off, cluster[0]), pool.submit(write_off, cluster[2])
        assert write_off(cluster[0], timeout_ms=1000) == {"missed": "it does not answer"}
        cluster[2].stop()
        with contextlib.suppress(rpc.Unreachable):
            assert stopped.result() == {"missed": "this target is stopping"}

        # It has been reached, so it is not given up for being silent.
        cluster[1].process.signal(signal.SIGSTOP)
        time.sleep(4)
        cluster[1].process.signal(signal.SIGCONT)
        assert patient.result()["result"] is True


class Operator(Wire):
    """In a cluster with no key."""

    def __init__(self, target):
        with Wire(target) as client:
            shard = struct.unpack_from("<I", client.welcome.payload, 32)[0]
        challenge = self._greet(wire.connect(target.address), self.greeting(shard, 0)).value
        self.__exit__()
        assert self._greet(wire.connect(target.address), self.greeting(shard, challenge)).status == 0

    @staticmethod
    def greeting(shard, challenge):
        hello = struct.pack("<3Q4I328x", 0, 0, 0, PEER | OPERATOR, 0, 0, 0)
        signed = struct.pack("<4Q", wire.HELLO, 77, challenge, shard) + hello
        proof = struct.unpack("<3Q8x", hashlib.blake2b(signed, digest_size=32, key=bytes(32)).digest())
        arg = (0, 0, challenge & 0xFFFFFFFF, challenge >> 32)
        return wire.record(
            wire.HELLO, hello, file=proof, offset=wire.MAGIC, size=wire.VERSION, token=77, arg=arg
        )


def test_only_an_operators_session_relays_and_it_does_nothing_else(make_cluster):
    cluster = make_cluster(2, "--auth", "none")
    call = b'{"jsonrpc": "2.0", "id": 1, "method": "bbtarget_get_cluster"}'
    with Wire(cluster[0]) as client:
        assert client.call(RELAY, call).status == -EPERM
    with Operator(cluster[0]) as operator:
        assert json.loads(operator.call(RELAY, call).payload)["result"]["name"] == "t0"
        assert operator.call(wire.MKDIR, b"d\0", arg=(0, 0o755)).status == -EPERM
        assert operator.call(RELAY, offset=5).status == -EINVAL
        assert operator.call(RELAY, b"{").payload == b"the call is malformed"
        foreign = operator.call(RELAY, size=2, arg=(0, PUSH))
        assert (foreign.status, foreign.payload) == (-EREMOTEIO, b"its device belongs to another cluster")

    draw = random.Random(1)
    for _ in range(100):
        with Operator(cluster[0]) as operator:
            for _ in range(3):
                text = draw.choice([b"", call, draw.randbytes(50)])
                kind = draw.choice([CALL, PUSH, 9])
                operator.socket.sendall(wire.record(RELAY, text, offset=draw.choice([0, 9]), arg=(0, kind)))
    assert cluster[1].rpc("bbtarget_push_settings") == {"t0": KEPT, "t1": KEPT}
