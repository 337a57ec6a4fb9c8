"""bdev_bbfs_create."""

import json
import os

import pytest
from exporting import MIB, PIECE, export, export_words

from bbctl.rpc import RpcError
from bbperf.nvme_host import BLOCK, CAPACITY_EXCEEDED, Host, Refused


def test_a_host_and_a_program_see_the_same_file(target, scratch):
    data = os.urandom(PIECE)
    (scratch / "data").write_bytes(data)
    target.run(f"cp {scratch}/data /bb/image")
    with Host(export(target, "a", "--path", "/image")) as host:
        assert host.read(0, PIECE) == data
        assert host.read(32 * MIB - BLOCK, BLOCK) == bytes(BLOCK)
        host.write(BLOCK, b"h" * BLOCK)
    target.run(f"head -c {PIECE} /bb/image >{scratch}/copy")
    assert (scratch / "copy").read_bytes() == data[:BLOCK] + b"h" * BLOCK + data[2 * BLOCK :]


def test_an_exported_file_cannot_be_truncated_or_removed(target):
    target.run("touch /bb/a.img /bb/other")
    export(target, "a")
    attempts = [
        "rm /bb/a.img",
        "truncate -s 0 /bb/a.img",
        ": >/bb/a.img",
        "mv /bb/other /bb/a.img",
        "mv /bb/a.img /bb/b",
    ]
    for attempt in attempts:
        assert "Device or resource busy" in target.run(attempt, check=False).refusal
    assert target.run("stat -c %s /bb/a.img").stdout == f"{32 * MIB}\n"
    target.bbctl("unexport", "a")
    target.run("truncate -s 0 /bb/a.img; rm /bb/a.img")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root: it acts as another user")
def test_a_file_that_a_user_made_under_the_default_name_is_not_exported(target):
    target.run("touch /bb/a.img", user="daemon")
    refused = target.bbctl(*export_words("a", "--size", "32M"), check=False)
    assert refused.returncode == 1 and "/a.img belongs to uid 1" in refused.stderr
    assert target.run("stat -c %s /bb/a.img").stdout == "0\n"


def test_a_directory_renamed_to_bytes_that_are_not_text_breaks_no_listing(target):
    target.run("mkdir /bb/d")
    export(target, "a", "--path", "/d/image")
    target.run("mv /bb/d /bb/$'\\xff'")
    assert target.rpc("bdev_get_bdevs", name="a")[0]["driver_specific"]["bbfs"]["path"] == "/?/image"


def test_a_full_store_refuses_new_blocks_and_still_overwrites(make_target):
    target = make_target(devices=["ram:64M"])
    with Host(export(target, "a")) as host:
        host.write(0, b"1" * PIECE)
        assert "No space" in target.run("cat /dev/zero >/bb/filler", check=False).refusal
        with pytest.raises(Refused, match=hex(CAPACITY_EXCEEDED)):
            for at in range(PIECE, 32 * MIB, PIECE):
                host.write(at, bytes(PIECE))
        host.write(0, b"2" * PIECE)
        assert host.read(0, PIECE) == b"2" * PIECE


def test_damage_on_the_device_is_an_error_and_not_data(make_target, scratch):
    device = scratch / "device"
    target = make_target("--size", "64M", devices=[device])
    block = os.urandom(BLOCK)
    with Host(export(target, "a")) as host:
        host.write(2 * BLOCK, block)
        with device.open("r+b") as file:
            file.seek(file.read().index(block))
            file.write(b"damage")
        with pytest.raises(Refused):
            host.read(0, PIECE)
        assert host.read(0, BLOCK) == bytes(BLOCK)
    assert f"damaged data at byte {2 * BLOCK} of the bdev a" in target.log


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"path": "/bb/x"}, "without the mount"),
        ({"path": "/../x"}, "not in the store"),
        ({"path": "/"}, "not a regular file"),
        ({"size_bytes": 0}, "give a size"),
        ({"size_bytes": 5000}, "not a multiple of 4096"),
        ({"size_bytes": 1 << 40}, "cannot grow to 1 TiB"),
        ({"name": "bbram0"}, "already"),
    ],
)
def test_bad_parameters_are_named_and_make_no_file(shared_target, params, message):
    files = shared_target.status()["files"]
    with pytest.raises(RpcError, match=message):
        shared_target.rpc(
            "bdev_bbfs_create", **{"name": "a", "path": "/x", "size_bytes": MIB, "job": "j", **params}
        )
    assert shared_target.status()["files"] == files


def test_a_file_is_one_bdev_at_a_time_and_never_shrinks(target):
    def create(name, **size):
        target.rpc("bdev_bbfs_create", name=name, path="/x", job="j", **size)
        return target.rpc("bdev_get_bdevs", name=name)[0]["num_blocks"] * BLOCK

    assert create("a", size_bytes=2 * MIB) == 2 * MIB
    for size in (MIB, 4 * MIB):
        with pytest.raises(RpcError, match="/x is a bdev already"):
            create("b", size_bytes=size)
    target.rpc("bdev_bbfs_delete", name="a")
    assert create("b", size_bytes=MIB) == MIB
    target.rpc("bdev_bbfs_delete", name="b")
    assert create("c") == 2 * MIB


def test_a_configuration_that_fails_after_the_mount_stops_the_target(on_file, scratch):
    target = on_file(reactors=2)
    export(target, "a")
    config = json.loads(target.save_config(scratch / "config.json").read_text())
    target.stop()
    config["subsystems"].append(
        {"subsystem": "bdev", "config": [{"method": "bdev_bbfs_delete", "params": {"name": "z"}}]}
    )
    (scratch / "config.json").write_text(json.dumps(config))
    target.options += ["--json", scratch / "config.json"]
    assert target.spawn().wait(check=False).returncode == 1
    assert "no bbfs bdev" in target.log
    assert "has been removed" not in target.log


def test_a_store_that_cannot_be_mounted_fails_the_configuration(make_target, scratch):
    call = {
        "method": "bdev_bbfs_create",
        "params": {"name": "a", "path": "/a", "job": "j", "size_bytes": MIB},
    }
    (scratch / "config.json").write_text(
        json.dumps({"subsystems": [{"subsystem": "bdev", "config": [call]}]})
    )
    (scratch / "device").write_bytes(b"foreign!" * 4 * MIB)
    target = make_target("--json", scratch / "config.json", devices=[scratch / "device"], start=False)
    assert target.spawn().wait(check=False).returncode == 1
    assert "--format" in target.log
