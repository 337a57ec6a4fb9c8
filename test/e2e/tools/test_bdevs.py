"""The file bdev and the slow one, alone and under a target."""

import tempfile
import time
from pathlib import Path

import pytest

from bbctl.rpc import RpcError
from bbperf.process import wait_until
from bbperf.spdk import Application

MIB = 1 << 20
VERIFIED = {
    "filename": "/bb/data",
    "size": "8m",
    "rw": "write",
    "bs": "64k",
    "iodepth": 8,
    "verify": "crc32c",
}


@pytest.fixture(params=["/var/tmp", "/dev/shm"])
def device(request):
    """A path on a disk's file system, and one in RAM: they differ in direct I/O and in fallocate."""
    with tempfile.TemporaryDirectory(dir=request.param, prefix="bb-test-") as directory:
        yield Path(directory) / "device"


@pytest.mark.parametrize("top", ["file", "slow"])
def test_every_kind_of_io_works_and_a_full_ring_only_delays(build, device, top):
    class Check(Application):
        def command(self):
            return [build.root / "test/bdev_check", device, top, "--no-huge", "--no-pci", "-s", 512]

    check = Check()
    try:
        assert "all steps passed" in check.spawn().wait().stdout
    finally:
        check.close()


def test_a_file_device_keeps_what_was_acknowledged_through_kill_9(make_target, device):
    target = make_target("--size", "256M", devices=[device])
    target.fio({**VERIFIED, "do_verify": 0})
    churn = {"filename": "/bb/churn", "size": "8m", "rw": "randwrite", "iodepth": 32, "bb_job_id": "churn"}
    with target.start_fio({**churn, "time_based": 1, "runtime": 100}):
        wait_until(lambda: target.jobs().get("churn", {}).get("write_bytes"), "writes")
        target.kill()
    target.restart()
    assert target.fio({**VERIFIED, "verify_only": 1}).jobs[0].read.bytes == 8 * MIB


def test_a_device_that_another_target_holds_is_refused_even_with_format(make_target, scratch):
    first = make_target("--size", "256M", devices=[scratch / "device"])
    first.fio({**VERIFIED, "do_verify": 0})
    second = make_target("--format", devices=[scratch / "device"], start=False).spawn().wait(check=False)
    assert second.returncode > 0
    assert f"{scratch}/device is in use" in second.stderr
    first.fio({**VERIFIED, "verify_only": 1})


def test_an_ordinary_user_serves_a_slowed_file_on_two_reactors(make_target, scratch, ordinary_user):
    options = ["--size", "256M", "--device-speed", "1G,flush=100us"]
    target = make_target(*options, devices=[scratch / "device"], reactors=2, user=ordinary_user)
    assert target.fio(VERIFIED).jobs[0].read.bytes == 8 * MIB


def seconds_to_write(target, size_mib):
    start = time.monotonic()
    target.fio({"filename": "/bb/timed", "size": f"{size_mib}m", "rw": "write", "bs": "1m", "iodepth": 8})
    return time.monotonic() - start


def slow_settings(target):
    bdevs = target.rpc("bdev_get_bdevs")
    (settings,) = [
        each["driver_specific"]["bb_slow"] for each in bdevs if "bb_slow" in each["driver_specific"]
    ]
    return settings


def test_the_speed_changes_by_rpc_and_bounds_all_reactors_together(make_target):
    target = make_target("--device-speed", "10G", reactors=2)
    target.bbctl("set-device-speed", "10G,write=8M,op=20us")
    assert slow_settings(target).items() >= {"write_bytes_per_sec": 8 * MIB, "op_ns": 20000}.items()
    # A lower bound, which no load on the machine can break.
    assert seconds_to_write(target, 12) >= 1.5


def test_a_bad_speed_changes_nothing(make_target):
    target = make_target("--device-speed", "1GB")
    with pytest.raises(RpcError, match="seek=1ms"):
        target.rpc("bbtarget_set_device_speed", speed="2GB,seek=1ms")
    assert slow_settings(target)["read_bytes_per_sec"] == 10**9
