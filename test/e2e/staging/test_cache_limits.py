"""Caches that are short of room or of rights, or are undone while they are in use."""

import os
import shutil
import sys
import time

import pytest
from caches import free_bytes, python, status
from trees import MIB, noise

from bbperf.process import wait_until

RETRY_SEC = 5

ATTEMPT = """
import errno, os
def attempt(call, *arguments):
    try:
        call(*arguments)
        print("done", flush=True)
    except OSError as error:
        print(errno.errorcode[error.errno], flush=True)
"""


def await_file(path):
    return f"while not os.path.exists('{path}'): __import__('time').sleep(0.01)"


def cache_with_quota(target, pfs, limit_bytes):
    target.run("mkdir /bb/c")
    target.rpc("bbtarget_set_quota", directory="c", limit_bytes=limit_bytes)
    target.bbstage("cache", pfs, "/bb/c")


@pytest.mark.parametrize("drains", [True, False])
def test_a_file_that_is_open_when_its_cache_is_undone_takes_no_more_writes(
    make_target, pfs, scratch, ordinary_user, drains
):
    """One that its user has removed is scratch space, and stays so."""
    target = make_target("--backing", pfs, "--size", "32M", devices=[scratch / "device"])
    (pfs / "cut").write_text("old")
    for path in (pfs, pfs / "cut"):
        shutil.chown(path, ordinary_user)
    target.bbstage("cache", pfs, "/bb/c", user=ordinary_user)
    code = f"""{ATTEMPT}
import subprocess
def bbstage(*words):
    subprocess.run(["{target.build.bbstage}", *words, "/bb/c"], check=True)
def create(name):
    return os.open("/bb/c/" + name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
files = [create("cut"), create("removed")]
bbstage("drain")
os.unlink("/bb/c/removed")
bbstage("drain")
os.chmod("{pfs}", {0o777 if drains else 0o555})
files.append(create("new"))
bbstage("uncache", *{[] if drains else ["--discard"]})
for fd in files:
    attempt(os.write, fd, b"x")
{await_file(scratch / "restarted")}
for fd in files:
    attempt(os.write, fd, b"x")
"""
    with target.popen([sys.executable, "-c", code], user=ordinary_user) as program:
        wait_until(lambda: program.stdout.count("\n") == 3 or program.returncode is not None, "the writes")
        target.run("touch /bb/durable")
        target.kill()
        target.restart()
        (scratch / "restarted").touch()
        assert program.wait().stdout.split() == ["ESTALE", "done", "ESTALE"] * 2


def test_what_has_failed_is_not_tried_again_until_the_last_try_has_ended(make_store, make_target):
    """Tries that overlap would keep the cache busy for ever, and `drain` would never return."""
    store = make_store()
    target = make_target("--backing", store.path, idle="sleep")
    target.bbstage("cache", store.path, "/bb/c")
    target.run("ls /bb/c")
    store.target.run("mkdir /bb/slow /bb/quick")
    target.run("touch /bb/c/slow /bb/c/quick")
    assert target.bbstage("drain", "/bb/c", check=False).returncode == 1
    with store.hung():
        target.run("chmod 600 /bb/c/slow")
        resting = status(target)["failed"]
        time.sleep(RETRY_SEC + 0.1)
        assert status(target)["failed"] >= resting
    store.target.run("rmdir /bb/slow /bb/quick")
    target.bbstage("drain", "/bb/c")


@pytest.mark.parametrize(("room", "answer"), [(3 * MIB // 2, "EDQUOT"), (2 * MIB, "done")])
def test_a_call_that_spans_two_mib_gets_both_or_fails(target, pfs, room, answer):
    data = noise(4 * MIB)
    (pfs / "file").write_bytes(data)
    cache_with_quota(target, pfs, room)
    code = f"""{ATTEMPT}
fd = os.open("/bb/c/file", os.O_RDWR)
attempt(os.pread, fd, 8192, {MIB - 4096})
attempt(os.pwrite, fd, b"ab", {3 * MIB - 1})
"""
    assert python(target, code, timeout=30).split() == [answer] * 2
    target.bbstage("drain", "/bb/c")
    changed = data[: 3 * MIB - 1] + b"ab" + data[3 * MIB + 1 :]
    assert (pfs / "file").read_bytes() == (changed if answer == "done" else data)


def test_a_write_that_evicts_its_own_block_keeps_the_rest_of_it(target, pfs):
    data = noise(MIB)
    (pfs / "file").write_bytes(data)
    cache_with_quota(target, pfs, 4 * MIB)
    target.run(f"cat /bb/c/file >/dev/null; head -c {3 * MIB - 4096} /dev/zero >/bb/c/newer")
    python(target, f"os.pwrite(os.open('/bb/c/file', os.O_WRONLY), b'x' * 8192, {MIB - 1})", timeout=30)
    target.run("cmp - /bb/c/file", input=data[:-1] + b"x" * 8192)


def test_a_read_keeps_one_mib_while_it_waits_for_the_next_in_a_full_buffer(make_store, make_target):
    store = make_store()
    store.target.run("cat >/bb/file", input=noise(2 * MIB))
    target = make_target("--backing", store.path, devices=["ram:64M"])
    target.bbstage("cache", store.path, "/bb/c")
    target.run(f"head -c {free_bytes(target) - 5 * MIB // 2} /dev/zero >/bb/ordinary")
    store.set_speed("2MiB/s")
    read = python(target, f"print(os.pread(os.open('/bb/c/file', 0), 8, {MIB - 4}).hex())", timeout=30)
    assert bytes.fromhex(read) == noise(2 * MIB)[MIB - 4 :][:8]


def test_a_file_with_several_backing_names_can_be_replaced_but_not_rewritten(target, pfs):
    (pfs / "a").write_text("old\n")
    os.link(pfs / "a", pfs / "b")
    target.bbstage("cache", pfs, "/bb/c")
    code = f"""{ATTEMPT}
attempt(os.open, "/bb/c/a", os.O_WRONLY)
attempt(os.open, "/bb/c/a", os.O_RDONLY | os.O_TRUNC)
attempt(os.truncate, "/bb/c/a", 1)
attempt(os.utime, "/bb/c/a")
attempt(os.utime, "/bb/c/a", (1, 1))
attempt(os.chmod, "/bb/c/a", 0o600)
"""
    assert python(target, code).split() == ["EPERM"] * 5 + ["done"]
    target.run("cd /bb/c; echo new >draft; mv draft a")
    target.bbstage("drain", "/bb/c")
    assert target.run("cat /bb/c/a /bb/c/b").stdout == "new\nold\n"
    assert [(pfs / name).read_text() for name in "ab"] == ["new\n", "old\n"]


@pytest.mark.parametrize(
    ("script", "left"), [("rm old", {}), ("mv old other", {"other": "new"}), (":", {"old": "new"})]
)
def test_a_file_whose_replacement_has_failed_is_still_removed(
    make_target, pfs, scratch, ordinary_user, script, left
):
    target = make_target("--backing", pfs, "--size", "32M", devices=[scratch / "device"])
    for name in ("old", "new"):
        (pfs / name).write_text(name)
    shutil.chown(pfs, ordinary_user)
    target.bbstage("cache", pfs, "/bb/c", user=ordinary_user)
    pfs.chmod(0o555)
    target.run("mv /bb/c/new /bb/c/old")
    assert "Permission denied" in target.bbstage("drain", "/bb/c", check=False).refusal
    target.run(f"cd /bb/c; {script}")
    target.kill()
    pfs.chmod(0o755)
    target.restart()
    target.bbstage("drain", "/bb/c")
    assert {path.name: path.read_text() for path in pfs.iterdir()} == left


def test_what_lies_in_a_directory_that_may_not_be_searched_still_drains(
    make_target, pfs, scratch, ordinary_user
):
    target = make_target("--backing", pfs, "--size", "32M", devices=[scratch / "device"])
    target.run(f"mkdir {pfs}/d; echo unread >{pfs}/d/unread", user=ordinary_user)
    target.bbstage("cache", pfs, "/bb/c", user=ordinary_user)
    code = f"""
import os, subprocess
def drain():
    subprocess.run(["{target.build.bbstage}", "drain", "/bb/c"], check=True)
    print(oct(os.stat("{pfs}/d").st_mode), flush=True)
os.mkdir("/bb/c/d/e")
fd = os.open("/bb/c/d/e/file", os.O_WRONLY | os.O_CREAT, 0o644)
os.write(fd, b"a")
os.chmod("/bb/c/d/e", 0o400)
os.chmod("/bb/c/d", 0o600)
drain()
os.write(fd, b"b")
drain()
{await_file(scratch / "restarted")}
os.write(fd, b"c")
drain()
"""
    with target.popen([sys.executable, "-c", code], user=ordinary_user) as program:
        wait_until(lambda: program.stdout.count("\n") == 2 or program.returncode is not None, "the drains")
        target.kill()
        target.restart()
        (scratch / "restarted").touch()
        assert program.wait().stdout.split() == ["0o40600"] * 3
    (pfs / "d").chmod(0o700)
    assert (pfs / "d/e").stat().st_mode == 0o40400
    (pfs / "d/e").chmod(0o700)
    assert (pfs / "d/e/file").read_text() == "abc"
    (pfs / "d/e").chmod(0o400)
    (pfs / "d").chmod(0o600)
    script = "cd /bb/c; chmod 700 d d/e; cat d/unread; rm -r d"
    assert target.run(script, user=ordinary_user).stdout == "unread\n"
    target.bbstage("uncache", "/bb/c", user=ordinary_user)
    assert os.listdir(pfs) == []


def test_a_file_whose_drain_has_failed_has_its_name_and_does_not_look_whole(make_store, make_target):
    store = make_store(size="32M")
    store.target.run("echo old >/bb/result")
    target = make_target("--backing", store.path)
    target.bbstage("cache", store.path, "/bb/c")
    target.run("cat >>/bb/c/result", input=noise(40 * MIB))
    assert "No space left" in target.bbstage("drain", "/bb/c", check=False).refusal
    assert os.listdir(store.path) == ["result"] and (store.path / "result").stat().st_size < 32 * MIB
    assert (store.path / "result").read_bytes().startswith(b"old\n")


def test_a_file_that_may_be_written_but_not_renamed_is_drained_where_it_is(target, pfs, ordinary_user):
    target.run(f"mkdir {pfs}/d; echo old >{pfs}/d/file; chmod 555 {pfs}/d", user=ordinary_user)
    target.bbstage("cache", pfs / "d", "/bb/c", user=ordinary_user)
    target.run("cat >/bb/c/file", input=noise(MIB), user=ordinary_user)
    target.bbstage("drain", "/bb/c")
    assert (pfs / "d/file").read_bytes() == noise(MIB)
    (pfs / "d/file").write_text("theirs")
    target.run("echo mine >/bb/c/file", user=ordinary_user)
    assert "Conflict" in target.bbstage("drain", "/bb/c", check=False).refusal
    assert (pfs / "d/file").read_text() == "theirs"
    (pfs / "d").chmod(0o755)


def test_a_crash_during_a_discard_leaves_no_open_file_writable(on_file, pfs, scratch, ordinary_user):
    """The kill comes when the file's name has gone, and thousands of others have yet to."""
    target = on_file("--backing", pfs, "--device-speed", "100GiB/s")
    target.bbstage("cache", pfs, "/bb/c", user=ordinary_user)
    pfs.chmod(0o555)
    code = f"""{ATTEMPT}
os.mkdir("/bb/c/d")
fd = os.open("/bb/c/d/open", os.O_WRONLY | os.O_CREAT)
for number in range(3000):
    os.mknod(f"/bb/c/d/{{number}}")
print("made", flush=True)
{await_file(scratch / "slowed")}
os.setxattr("/bb/c", "bbtarget.cache.order", bytes([4]))
while os.fstat(fd).st_nlink > 0:
    pass
os.chmod("/bb/c", 0o700)
print("durable", flush=True)
{await_file(scratch / "restarted")}
attempt(os.write, fd, b"x")
"""
    with target.popen([sys.executable, "-c", code], user=ordinary_user) as program:
        wait_until(lambda: "made" in program.stdout or program.returncode is not None, "the files", 120)
        target.rpc("bbtarget_set_device_speed", speed="100KiB/s")
        (scratch / "slowed").touch()
        wait_until(
            lambda: "durable" in program.stdout or program.returncode is not None, "the name to go", 120
        )
        target.kill()
        target.restart()
        (scratch / "restarted").touch()
        assert program.wait().stdout.split()[-1] == "ESTALE"
    pfs.chmod(0o755)
