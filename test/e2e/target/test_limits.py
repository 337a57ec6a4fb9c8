"""The limits of doc/safety.md that take a real target to reach."""

import contextlib
import errno
import resource

import wire
from wire import Wire

LINK = 11


def limit_descriptors(target, count):
    resource.prlimit(target.process.pid, resource.RLIMIT_NOFILE, (count, count))


def test_a_client_too_many_is_refused_at_once_and_the_others_go_on(target):
    limit_descriptors(target, 120)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Wire(target)) for _ in range(200)]
        admitted = [client for client in clients if client.welcome.status == 0]
        assert 10 < len(admitted) < 90
        told = target.run(["ls", "/bb"], env={"BBIO_TIMEOUT": 1000}, check=False).refusal
        assert "as many clients as its 120 descriptors allow" in told
        assert [client.call(wire.STAT, b"/\0").status for client in admitted] == [0] * len(admitted)


def test_strangers_who_never_greet_cannot_use_up_the_descriptors(target):
    limit_descriptors(target, 200)
    with contextlib.ExitStack() as stack:
        strangers = [stack.enter_context(wire.connect(target.address)) for _ in range(400)]
        assert target.run("seq 100000 >/bb/f; tail -1 /bb/f").stdout == "100000\n"
        assert strangers[0].recv(1) == b""


def test_a_file_takes_65000_names(make_target):
    with Wire(make_target(devices=["ram:768M"])) as client:
        client.open(b"/f")
        statuses = []
        for first in range(0, 65000, 500):
            names = (bytes(24) + b"/f\0/%d\0" % number for number in range(first, first + 500))
            client.socket.sendall(b"".join(wire.record(LINK, payload) for payload in names))
            statuses += [client.receive().status for _ in range(500)]
    assert statuses.count(0) == 64999 and statuses.count(-errno.EMLINK) == 1
