"""Starting: on each kind of device, as an ordinary user, and not at all after a mistake."""

import os
import socket
import struct

import pytest
from drives import bdev_config

from bbperf.process import Process, run


def refusal(target):
    """The one line with which it fails to start."""
    process = target.spawn().wait(check=False)
    assert process.returncode in (1, 2)
    (line,) = target.log.splitlines()
    return line


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--frobnicate"], "--frobnicate"),
        (["stray"], '"stray"'),
        (["--size", "12 parsecs"], '"12 parsecs"'),
        (["--policy", "user-colour-fair"], "colour"),
        (["--idle", "nap"], '"nap"'),
        (["--device-speed", "fast"], "fast"),
        (["--device-speed", "400"], '"400"'),
        (["--device-timeout", "0"], "from 1 to 86400"),
        (["-s", "4"], "4 MiB"),
        (["--listen", "7420"], '"7420"'),
        (["--listen", "0.0.0.0:0"], "--auth"),
        (["--auth", "trust"], '"trust" is not local, munge or none'),
        (["--fabric", "carrier-pigeon"], "carrier-pigeon"),
        (["--endpoint", "dgram"], "neither msg nor rdm"),
        (["--device", "ram:lots"], '"lots"'),
        (["--device", "ram:900T"], "memory"),
        (["--json", "/nonexistent.json"], "/nonexistent.json"),
        (["-m", "banana"], "banana"),
        (["-m", "[1000]"], "core 1000"),
        (["-r", "/nonexistent/rpc"], "/nonexistent/rpc"),
    ],
)
def test_a_bad_flag_gives_one_line_that_names_it(build, scratch, options, named):
    process = run(
        [build.bbtarget, "--listen", "127.0.0.1:0", "-r", scratch / "rpc", "--device", "ram:64M", *options],
        check=False,
    )
    (line,) = (process.stdout + process.stderr).splitlines()
    assert process.returncode in (1, 2) and named in line


@pytest.mark.parametrize("flag", ["-r", "--json"])
def test_a_file_given_to_the_wrong_flag_is_named_and_kept(build, scratch, flag):
    thesis = scratch / "thesis"
    thesis.write_text("my thesis")
    options = {"--listen": "127.0.0.1:0", "--device": "ram:64M", "-r": scratch / "rpc", flag: thesis}
    process = run([build.bbtarget, *(word for pair in options.items() for word in pair)], check=False)
    (line,) = (process.stdout + process.stderr).splitlines()
    assert process.returncode == 1 and str(thesis) in line
    assert thesis.read_text() == "my thesis"


def test_a_configuration_may_come_through_a_pipe(make_target, scratch):
    call = ("bdev_malloc_create", {"name": "m", "num_blocks": 8192, "block_size": 4096})
    config = bdev_config(scratch / "config", call)
    os.mkfifo(scratch / "pipe")
    with Process(["cp", config, scratch / "pipe"]):
        make_target("--json", scratch / "pipe", devices=["bdev:m"]).run("touch /bb/x")


def test_help_lists_our_options_and_spdks(build):
    text = run([build.bbtarget, "--help"]).stdout
    assert "--device-speed" in text and "--rpc-socket" in text


@pytest.mark.parametrize(
    ("devices", "named"),
    [
        ([], "--device"),
        (["/nonexistent/device"], "/nonexistent/device"),
        (["bdev:nothing"], '"nothing"'),
        (["ram:1M"], "ram:1M"),
        (["/dev/null"], "/dev/null"),
    ],
)
def test_a_missing_or_useless_device_gives_one_line(make_target, devices, named):
    assert named in refusal(make_target(devices=devices, start=False))


def test_a_foreign_device_is_left_alone_until_it_is_to_be_formatted(make_target, scratch):
    device, content = scratch / "device", b"my thesis".ljust(32 << 20, b"\0")
    device.write_bytes(content)
    line = refusal(make_target(devices=[device], start=False))
    assert str(device) in line and "--format" in line
    assert device.read_bytes() == content
    make_target("--format", devices=[device]).run("touch /bb/x")


def test_format_removes_a_signature_and_data_that_looks_like_one_does_no_harm(make_target, scratch):
    device, size = scratch / "device", 32 << 20
    # An md RAID member's superblock, version 0.90, is in the last 64 KiB.
    superblock = struct.pack("<III", 0xA92B4EFC, 0, 90).ljust(32, b"\0") + struct.pack("<I", 1024)
    device.write_bytes(bytes(size - 65536) + superblock.ljust(65536, b"\0"))
    assert "linux_raid_member" in refusal(make_target(devices=[device], start=False))
    target = make_target("--format", devices=[device])
    target.run("touch /bb/kept")
    target.stop()
    assert superblock not in device.read_bytes()

    with open(device, "r+b") as file:
        file.seek(size - 65536)
        file.write(superblock)
    assert make_target(devices=[device]).run("ls /bb").stdout == "kept\n"


def test_a_start_that_fails_after_a_new_file_has_joined_the_store_leaves_it(
    make_cluster, make_target, scratch
):
    cluster = make_cluster(1, "--size", "32M", devices=lambda name: [scratch / "old"])
    cluster.run("echo kept >/bb/x")
    cluster[0].stop()
    cluster[0].devices.append(scratch / "new")
    forgetful = make_target("--size", "32M", devices=cluster[0].devices, start=False)
    assert forgetful.spawn().wait(check=False).returncode == 1 and "--cluster" in forgetful.log
    assert cluster[0].start().run(["cat", "/bb/x"]).stdout == "kept\n"


def test_a_port_in_use_gives_one_line_and_erases_and_creates_nothing(make_target, scratch):
    first = make_target("--size", "32M", devices=[scratch / "old"])
    first.run("echo kept >/bb/x")
    first.stop()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        second = make_target(
            "--format", "--size", "32M", devices=[scratch / "old", scratch / "new"], start=False
        )
        second.address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"{second.address}: Address already in use" in refusal(second)
    assert not (scratch / "new").exists()
    assert first.start().run(["cat", "/bb/x"]).stdout == "kept\n"


def test_an_rpc_socket_in_use_gives_one_line(make_target, target):
    second = make_target(start=False)
    second.socket = target.socket
    assert str(target.socket) in refusal(second)
    assert target.status()["ready"]


def test_a_device_of_a_running_target_is_refused_even_with_format(make_target, scratch):
    first = make_target("--size", "32M", devices=[scratch / "device"])
    first.run("echo kept >/bb/x")
    assert str(scratch / "device") in refusal(make_target("--format", devices=first.devices, start=False))
    assert first.restart().run(["cat", "/bb/x"]).stdout == "kept\n"


@pytest.mark.parametrize("other_name", ["./device", "link"])
def test_one_device_under_two_names_is_said_to_be_given_twice(make_target, scratch, other_name):
    (scratch / "link").symlink_to("device")
    target = make_target(
        "--size", "32M", devices=[scratch / "device", f"{scratch}/{other_name}"], start=False
    )
    assert f"{scratch}/device is given twice, also as {scratch}/{other_name}" in refusal(target)
    assert not (scratch / "device").exists()


def test_it_runs_as_an_ordinary_user_and_says_what_it_lacks(make_target, scratch, ordinary_user):
    target = make_target("--size", "32M", "--no-huge", devices=[scratch / "device"], user=ordinary_user)
    assert target.run("echo hi >/bb/x; cat /bb/x", user=ordinary_user).stdout == "hi\n"
    assert [line for line in target.log.splitlines() if "hugepages" in line] == [
        "bbtarget: running without hugepages or root"
    ]


def test_it_runs_on_a_bdev_from_the_configuration(make_target, scratch):
    malloc = ("bdev_malloc_create", {"name": "m", "block_size": 512, "num_blocks": 3 << 20})
    target = make_target("--json", bdev_config(scratch / "config", malloc), devices=["bdev:m"])
    assert target.status()["devices"] == [{"name": "bdev:m", "size_bytes": 1536 << 20}]
    assert target.run("seq 100000 >/bb/f; tail -1 /bb/f").stdout == "100000\n"


@pytest.mark.parametrize("further", [[], [("bbtarget_scrub", None)]], ids=["no device", "bad call"])
def test_a_start_that_fails_after_the_reactors_were_configured_is_no_crash(make_target, scratch, further):
    config = bdev_config(scratch / "config", ("bbtarget_set_reactor", {"batch": 8}), *further)
    target = make_target("--json", config, devices=["bdev:missing"], start=False)
    assert target.spawn().wait(check=False).returncode == 1


def test_a_bdev_that_never_flushes_is_refused(make_target, scratch):
    (scratch / "file").touch()
    os.truncate(scratch / "file", 32 << 20)
    uring = ("bdev_uring_create", {"name": "u", "filename": str(scratch / "file"), "block_size": 4096})
    target = make_target("--json", bdev_config(scratch / "config", uring), devices=["bdev:u"], start=False)
    assert "never flushes" in refusal(target)


def test_a_bdev_that_may_hide_a_cache_is_flushed_or_else_warned_of(make_target, scratch):
    (scratch / "file").touch()
    os.truncate(scratch / "file", 32 << 20)

    def raid_on(base, *calls):
        raid = {"name": "r", "raid_level": "concat", "strip_size_kb": 64, "base_bdevs": [base]}
        config = bdev_config(scratch / "config", *calls, ("bdev_raid_create", raid))
        return make_target("--json", config, devices=["bdev:r"])

    uring = {"name": "u", "filename": str(scratch / "file"), "block_size": 4096}
    assert "bdev:r cannot be flushed" in raid_on("u", ("bdev_uring_create", uring)).log

    malloc = ("bdev_malloc_create", {"name": "m", "block_size": 4096, "num_blocks": 8192})
    target = raid_on("EE_m", malloc, ("bdev_error_create", {"base_name": "m"}))
    target.run("echo before >/bb/f")
    target.rpc("bdev_error_inject_error", name="EE_m", io_type="flush", error_type="failure", num=100)
    assert "Input/output error" in target.run("echo after >/bb/f", check=False).refusal
    target.kill()


def test_a_device_in_memory_beside_a_lasting_one_is_warned_of(make_target, scratch):
    malloc = ("bdev_malloc_create", {"name": "m", "block_size": 4096, "num_blocks": 8192})
    config = bdev_config(scratch / "config", malloc)
    target = make_target("--json", config, "--size", "32M", devices=[scratch / "file", "bdev:m"])
    is_tmpfs = run(["stat", "-fc", "%T", scratch]).stdout == "tmpfs\n"
    assert ("a reboot will lose the whole store" in target.log) != is_tmpfs


def test_a_store_spans_its_devices_in_any_order_and_needs_them_all(make_target, scratch):
    devices = [scratch / name for name in "abc"]
    target = make_target("--size", "32M", devices=devices)
    target.run(f"head -c 60M /dev/urandom | tee {scratch}/copy >/bb/big")
    target.stop()
    assert "missing" in refusal(make_target(devices=devices[:2], start=False))
    target.devices.reverse()
    target.start().run(["cmp", "/bb/big", scratch / "copy"])
