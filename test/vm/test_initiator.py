"""Linux's own NVMe-oF initiator, with ext4 on what `bbctl export` gives it."""

import hashlib
import os
import shlex
from pathlib import Path

import pytest
from guest import ADDRESS

from bbperf.process import run, wait_until

HOST = "nqn.2014-08.org.example:guest"
SIZES = [1, 4096, 100_000, 3_000_000]


def find_disk():
    return next((f"/dev/{path.name}" for path in Path("/sys/block").glob("nvme?n?")), None)


@pytest.fixture
def mount_point(tmp_path):
    yield tmp_path
    run(["umount", tmp_path], check=False)
    run(["nvme", "disconnect-all"])


def connect(line):
    run([*shlex.split(line), "--keep-alive-tmo", 120, "--reconnect-delay", 1])
    return wait_until(lambda: (disk := find_disk()) and os.path.exists(disk) and disk, "the namespace")


@pytest.mark.parametrize(
    ("transport", "place"),
    [("tcp", []), ("rdma", ["--base", "ram"])],
    ids=["a file on the drive over TCP", "the plugin over RDMA"],
)
def test_ext4_is_made_filled_remounted_and_compared(make_target, drive, mount_point, transport, place):
    target = make_target("--format", devices=[drive])
    target.rpc("bdev_malloc_create", name="ram", block_size=512, num_blocks=2 * 1024 * 32)
    how = ["--transport", transport, "--listen", ADDRESS, "--size", "32M", *place]
    line = target.bbctl("export", "disk", "--host", HOST, *how).stdout

    disk = connect(line)
    run(["mkfs.ext4", "-q", disk])
    run(["mount", disk, mount_point])
    files = {mount_point / str(size): hashlib.shake_128(b"%d" % size).digest(size) for size in SIZES}
    for path, data in files.items():
        path.write_bytes(data)
    run(["umount", mount_point])
    run(["nvme", "disconnect-all"])
    assert target.jobs()["disk"]["write_bytes"] >= sum(SIZES)

    disk = connect(line)
    run(["e2fsck", "-fn", disk])
    run(["mount", disk, mount_point])
    assert all(path.read_bytes() == data for path, data in files.items())
    assert target.jobs()["disk"]["read_bytes"] >= sum(SIZES)

    if transport == "tcp":
        target.options = ["--json", target.save_config(target.directory / "config.json")]
        target.restart()
        (mount_point / "late").write_bytes(b"after the restart")
        run(["umount", mount_point])
        run(["mount", disk, mount_point])
        assert (mount_point / "late").read_bytes() == b"after the restart"
        assert all(path.read_bytes() == data for path, data in files.items())
    run(["umount", mount_point])
    run(["nvme", "disconnect-all"])
