"""A write whose answer is lost is sent again, and must not undo what others have done since."""

import signal

import pytest
import wire
from wire import Wire

from bbperf.process import wait_until

BLOCK = 4096


@pytest.mark.parametrize("crashes", [0, 1, 2])
def test_a_resent_write_leaves_a_later_one_alone(on_file, crashes):
    target = on_file()
    with Wire(target) as writer:
        file = writer.open(b"/flag")
        assert writer.write(file, b"ready", token=7).status == 0
    for _ in range(crashes):
        target.kill()
        target.start()
    with Wire(target) as other, Wire(target) as writer:
        for _ in range(3000):  # more than this store has places for tokens
            assert other.write(file, b"taken").status == 0
        assert writer.write(file, b"ready", token=7, flags=wire.RESENT).status == 0
        assert other.read(file) == b"taken"


def test_the_original_of_a_resent_write_may_arrive_after_the_next_one(target):
    with Wire(target) as given_up, Wire(target) as writer:
        file = writer.open(b"/f")
        assert writer.write(file, b"old", token=7, flags=wire.RESENT).status == 0
        assert writer.write(file, b"new", token=8).status == 0
        assert given_up.write(file, b"old", token=7).status == 0
        assert writer.read(file) == b"new"


@pytest.mark.parametrize("path, offset, data", [(b"/g", 0, b"one"), (b"/f", 3, b"one"), (b"/f", 0, b"two")])
def test_other_data_or_another_place_under_the_same_token_is_written(target, path, offset, data):
    with Wire(target) as client:
        assert client.write(client.open(b"/f"), b"one", token=7).status == 0
        file = client.open(path)
        assert client.write(file, data, offset=offset, token=7, flags=wire.RESENT).status == 0
        assert client.read(file, offset) == data


def test_writes_never_push_out_the_token_of_another_call(on_file):
    with Wire(on_file()) as client:
        file = client.open(b"/log")
        assert client.write(file, b"one", wire.APPEND, token=7).value == 0
        for _ in range(3000):
            assert client.write(file, b"one", flags=wire.RESENT).status == 0
        assert client.write(file, b"one", wire.APPEND, token=7, flags=wire.RESENT).value == 0


@pytest.mark.parametrize("blocks", [1, 80], ids=["inline", "pieces"])
def test_a_program_whose_write_is_cut_by_a_crash_makes_only_what_was_not_kept(on_file, blocks):
    """The device does each I/O at once and reports it late, so a commit is kept well before its answer."""
    target = on_file("--device-speed", "1GiB/s")
    program = "import os, sys; os.pwrite(os.open(sys.argv[1], os.O_WRONLY), b'a' * int(sys.argv[2]), 0)"

    def cut_a_write(name):
        target.run(["touch", f"/bb/{name}"])
        target.rpc("bbtarget_set_device_speed", speed="1GiB/s,flush=700ms")
        with target.popen(["/usr/bin/python3", "-c", program, f"/bb/{name}", blocks * BLOCK]) as writer:
            wait_until(lambda: target.run(["stat", "-c%s", f"/bb/{name}"]).stdout != "0\n", "a piece")
            was_waiting = writer.returncode is None
            writer.signal(signal.SIGSTOP)
            target.kill()
            with Wire(target.start()) as other:
                file = other.open(f"/{name}".encode())
                kept = [i for i in range(blocks) if other.read(file, i * BLOCK, 1) == b"a"]
                for i in kept:
                    assert other.write(file, b"b", offset=i * BLOCK).status == 0
                writer.signal(signal.SIGCONT)
                writer.wait()
                starts = [other.read(file, i * BLOCK, 2) for i in range(blocks)]
        assert starts == [b"ba" if i in kept else b"aa" for i in range(blocks)]
        return was_waiting and kept

    assert any(cut_a_write(f"f{attempt}") for attempt in range(20))


def test_writes_that_hold_every_tag_when_the_target_crashes_go_on(on_file):
    target = on_file("--device-speed", "1MiB/s")
    load = {"rw": "randwrite", "bs": "32k", "iodepth": 1200, "size": "48m", "verify": "crc32c"}
    with target.start_fio({**load, "filename": "/bb/f"}) as fio:
        wait_until(
            lambda: sum(each["queued"] for each in target.rpc("bbtarget_get_reactors")) > 1000, "a backlog"
        )
        target.kill()
        target.start().rpc("bbtarget_set_device_speed", speed="1GiB/s")
        assert fio.wait().jobs[0].error == 0


@pytest.mark.parametrize("replaced", [False, True])
def test_a_resent_open_goes_on_with_the_file_that_it_first_opened(target, replaced):
    def open_again(client, flags):
        reply = client.call(wire.OPEN, b"/f\0", arg=(wire.READ_WRITE_CREATE, 0o644), token=7, flags=flags)
        assert reply.status == 0
        return reply.payload[:24]

    target.run("touch /bb/f")
    with Wire(target) as client:
        first = open_again(client, 0)
        target.run("rm /bb/f" + " && touch /bb/f" * replaced)
        assert open_again(client, wire.RESENT) == first
        assert target.status()["open_files"] == 1
