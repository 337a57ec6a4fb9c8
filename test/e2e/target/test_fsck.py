"""bbctl fsck, on the devices of a stopped target."""

import hashlib
import os
import random

import pytest

from bbperf.process import run
from bbperf.target import Target

CONTENT = random.Random(1).randbytes(300_000)
TREE = """
    cd /bb; mkdir -p dir/sub; cat >dir/precious; chmod 4750 dir/precious; touch -d @1000000 dir/precious
    ln dir/precious dir/sub/twin; ln -s ../precious dir/sub/link; echo end | dd of=sparse bs=1M seek=4096
    mkdir lost-name; echo kept >lost-name/child; echo gone >removed; rm removed; echo last >last
"""


@pytest.fixture(scope="module")
def images(build, tmp_path_factory):
    """The bytes of the two devices of a store that holds TREE."""
    devices = [tmp_path_factory.mktemp("store") / name for name in "ab"]
    with Target(build, "--size", "16M", devices=devices, idle="sleep") as target:
        target.start().run(TREE, input=CONTENT)
        target.stop()
    return [device.read_bytes() for device in devices]


@pytest.fixture
def devices(images, scratch):
    paths = [scratch / "first device", scratch / "second"]
    for path, image in zip(paths, images, strict=True):
        path.write_bytes(image)
    return paths


@pytest.fixture
def fsck(build, devices):
    def check(*options, on=devices):
        before = [hashlib.sha1(device.read_bytes()).digest() for device in devices]
        result = run([build.bbctl, "fsck", *options, *on], check=False)
        assert before == [hashlib.sha1(device.read_bytes()).digest() for device in devices]
        return result

    return check


def spoil(devices, needle):
    for device in devices:
        if (at := device.read_bytes().find(needle)) >= 0:
            with open(device, "r+b") as file:
                file.seek(at)
                file.write(b"rot")
            return
    raise AssertionError(f"{needle} is on no device")


def test_a_sound_store_passes_and_is_copied_whole(fsck, scratch):
    assert fsck().returncode == 0
    assert fsck("--salvage", scratch / "out").stdout.endswith(" 0 faults\n")
    assert os.listdir(scratch / "out") == ["files"]
    files = scratch / "out/files"
    assert sorted(os.listdir(files)) == ["dir", "last", "lost-name", "sparse"]
    assert (files / "dir/sub/link").read_bytes() == CONTENT
    precious, sparse = (files / "dir/precious").stat(), (files / "sparse").stat()
    assert (precious.st_mode, precious.st_mtime, precious.st_nlink) == (0o100750, 1000000, 2)
    assert sparse.st_size == 2**32 + 4 and sparse.st_blocks < 1000


def test_a_copy_that_falls_short_is_named_and_still_has_its_mode_and_times(build, devices, scratch):
    limited = ["bash", "-c", 'trap "" XFSZ; ulimit -f 100; exec "$@"', "-"]
    result = run([*limited, build.bbctl, "fsck", "--salvage", scratch / "out", *devices], check=False)
    assert result.returncode == 1 and "the copy is incomplete: File too large" in result.stdout
    precious = (scratch / "out/files/dir/precious").stat()
    assert (precious.st_mode, precious.st_mtime) == (0o100750, 1000000)


def test_a_damaged_block_is_named_and_the_rest_is_saved(fsck, devices, scratch):
    spoil(devices, CONTENT[8192:8292])
    checked = fsck()
    assert checked.returncode == 1
    assert ": bytes 8192 to 12287 are damaged" in checked.stdout and checked.stdout.startswith("/dir/")
    assert fsck("--salvage", scratch / "out").returncode == 1
    assert (scratch / "out/files/dir/precious").read_bytes() == CONTENT[:8192] + bytes(4096) + CONTENT[12288:]


def test_what_came_before_and_after_a_damaged_commit_is_saved(fsck, devices, scratch, make_target):
    spoil(devices, b"lost-name")
    refused = make_target(devices=devices, start=False).spawn().wait(check=False)
    assert "bbctl fsck --salvage" in refused.refusal
    saved = fsck("--salvage", scratch / "out")
    assert saved.returncode == 1
    assert "the log is damaged at byte" in saved.stdout and "commits lost: at least 1." in saved.stdout
    assert sorted(os.listdir(scratch / "out/files")) == ["dir", "last", "sparse"]
    assert (scratch / "out/files/dir/precious").read_bytes() == CONTENT
    assert (scratch / "out/files/last").read_text() == "last\n"
    assert [path.read_text() for path in scratch.glob("out/lost+found/*/child")] == ["kept\n"]


def test_files_are_saved_when_the_start_of_the_log_is_gone(fsck, devices, scratch):
    with open(devices[0], "r+b") as device:
        tail = int.from_bytes(device.read(104)[96:], "little")  # from the label
        device.seek((2 + tail) * 4096)
        device.write(bytes(4096))
    assert fsck("--salvage", scratch / "out").returncode == 1
    assert [path.read_bytes() for path in scratch.glob("out/*/*/precious")] == [CONTENT]


def test_what_cannot_be_checked_is_refused_with_one_line(fsck, devices, scratch, make_target):
    def refusal(*options, on=devices):
        result = fsck(*options, on=on)
        assert result.returncode == 1 and result.stderr.count("\n") == 1
        return result.stderr

    (scratch / "blank").write_bytes(bytes(16 << 20))
    assert "is missing" in refusal(on=devices[:1])
    assert "no part of a store" in refusal(on=[scratch / "blank"])
    assert "No such file" in refusal(on=[scratch / "none"])
    assert "not a regular file" in refusal(on=[scratch])
    assert "a new directory" in refusal("--salvage", scratch)
    make_target("--size", "16M", devices=[scratch / "busy"])
    assert "stop its target" in refusal(on=[scratch / "busy"])


def test_salvage_warns_that_the_copy_of_a_cache_has_holes(build, make_target, scratch):
    pfs = scratch.resolve() / "pfs"
    pfs.mkdir()
    (pfs / "unfetched").write_bytes(CONTENT)
    target = make_target("--backing", pfs, "--size", "16M", devices=[scratch / "device"])
    target.bbstage("cache", pfs, "/bb/c")
    target.run("ls /bb/c; mkdir /bb/plain")
    target.stop()
    lines = run([build.bbctl, "fsck", "--salvage", scratch / "out", scratch / "device"]).stdout.splitlines()
    assert [line.split(":")[0] for line in lines[:-1]] == ["files/c is a cache"]
    assert (scratch / "out/files/c/unfetched").read_bytes() == bytes(len(CONTENT))
