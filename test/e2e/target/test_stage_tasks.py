"""Requests that concern staging and caches, as the usual clients seldom or never send them."""

import struct

import wire

from bbperf.process import wait_until

STAGE, RETRACT = 52, 63


def test_malformed_tasks_are_refused(target):
    task = bytes(2344)

    def step(length=88, kind=1, side=1, paths=b"/\0\0"):
        return struct.pack("<HBB76x", length, kind, side) + paths.ljust(8, b"\0")

    bad = [b"", step(96), step(80), step(84), step(kind=0), step(kind=99), step(side=2), step(paths=b"x" * 8)]
    with wire.Wire(target) as client:
        for steps in [*bad, step() * 65]:
            assert client.call(STAGE, task + steps).status == -22
        assert client.call(STAGE, bytes(40) + b"x" * 2304 + step()).status == -22
        assert wait_until(lambda: client.call(STAGE, task + step() * 64).payload, "the task")


def test_growth_that_is_taken_back_leaves_the_backing_file_too(make_target, scratch):
    target = make_target("--backing", scratch)
    target.bbstage("cache", scratch, "/bb/c")
    target.run("printf 0123 >/bb/c/file")
    target.bbstage("drain", "/bb/c")
    with wire.Wire(target) as client:
        file = client.open(b"/c/file")
        assert client.write(file, b"456789", offset=4, token=7).status == 0
        target.bbstage("drain", "/bb/c")
        assert (scratch / "file").read_text() == "0123456789"
        assert client.call(RETRACT, file=file, offset=4, size=10, token=7).status == 0
    target.bbstage("drain", "/bb/c")
    assert (scratch / "file").read_text() == "0123"


def test_growth_is_not_taken_back_over_what_another_has_written_since(target):
    with wire.Wire(target) as client, wire.Wire(target) as other:
        file = client.open(b"/retracted")
        assert client.write(file, b"piece", offset=5, token=8).status == 0
        assert other.write(other.open(b"/retracted"), b"kept").status == 0
        assert client.call(RETRACT, file=file, offset=0, size=10, token=8).status == 0
        assert client.read(file, size=4) == b"kept"
