"""Devices whose blocks go to clients from where they lie: ram:, and a file in tmpfs."""

import os
import random
import signal
import tempfile
from pathlib import Path

import pytest

from bbperf.process import wait_until

MIB = 1 << 20


@pytest.fixture
def device():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        yield Path(name) / "device"


@pytest.mark.parametrize("reactors", [1, 2])
def test_a_stopped_reader_keeps_no_space_from_writers_and_reads_what_was_written(make_target, reactors):
    target = make_target(devices=["ram:96M"], reactors=reactors)
    pattern = {
        "filename": "/bb/read",
        "size": "32m",
        "bs": "1m",
        "verify": "pattern",
        "verify_pattern": "0x5a",
    }
    target.fio({**pattern, "rw": "write", "do_verify": 0})
    load = {**pattern, "rw": "read", "iodepth": 32, "time_based": 1, "runtime": 100, "thread": 1}

    def read_bytes():
        return target.jobs().get("reader", {}).get("read_bytes", 0)

    def stop_in_mid_transfer():
        reader.signal(signal.SIGCONT)
        goal = read_bytes() + 8 * MIB
        wait_until(lambda: read_bytes() > goal, "some reads")
        reader.signal(signal.SIGSTOP)
        return all(any(each["in_flight"] for each in target.rpc("bbtarget_get_reactors")) for _ in range(10))

    with target.start_fio(load, env={"BBIO_JOB_ID": "reader"}) as reader:
        wait_until(stop_in_mid_transfer, "the reader to stop with blocks on loan")
        # Sooner than the reader would be dropped for its buffers alone.
        target.fio(
            {"filename": "/bb/written", "rw": "write", "bs": "1m", "size": "8m", "loops": 16}, timeout=25
        )
        reader.signal(signal.SIGCONT)
        goal = read_bytes() + 64 * MIB
        wait_until(lambda: read_bytes() > goal or reader.returncode is not None, "the reader to go on")
        assert reader.returncode is None, reader.stderr


def test_a_file_in_tmpfs_is_mapped_survives_a_crash_and_is_checksummed(make_target, device, scratch):
    target = make_target("--size", "32M", devices=[device])
    assert str(device) in Path(f"/proc/{target.process.pid}/maps").read_text()
    content = random.Random(1).randbytes(MIB + 5)
    target.run("dd of=/bb/f bs=2M iflag=fullblock", input=content)
    target.kill()
    target.start().run(f"cat /bb/f >{scratch}/copy")
    assert (scratch / "copy").read_bytes() == content
    with device.open("r+b") as file:
        file.seek(file.read().index(content[8192:8292]))
        file.write(b"rot")
    assert "Input/output error" in target.run("cat /bb/f >/dev/null", check=False).refusal
    assert "damaged data at byte 8192 of /f" in target.log


def test_a_file_in_tmpfs_with_holes_is_not_mapped(make_target, device):
    device.touch()
    os.truncate(device, 32 * MIB)
    target = make_target(devices=[device])
    assert str(device) not in Path(f"/proc/{target.process.pid}/maps").read_text()
    assert target.run("echo kept >/bb/f; cat /bb/f").stdout == "kept\n"


def test_a_mapped_file_that_is_cut_short_ends_the_target_with_a_line(make_target, device):
    target = make_target("--size", "32M", devices=[device])
    os.truncate(device, 0)
    target.run("touch /bb/f", env={"BBIO_TIMEOUT": "0.2"}, check=False)
    assert target.process.wait(check=False).returncode == 1
    assert "has been cut short" in target.log
