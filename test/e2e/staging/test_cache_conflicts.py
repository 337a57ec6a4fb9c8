"""Changes from outside a cache: conflicts, how they are settled, and refresh."""

import os
import shutil

import pytest
from caches import append, contents, python, replace, status
from trees import MIB, describe, describe_in_buffer, noise, plant

from bbperf.process import wait_until

THEIRS = b"THE\n"


def rewrite_keeping_mtime(path, data):
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def conflicts(target, command="drain"):
    """The backing paths that the command names."""
    failed = target.bbstage(command, "/bb/c", check=False)
    assert failed.returncode == 1
    return sorted(line.split(": ")[1] for line in failed.stderr.splitlines() if ": Conflict: " in line)


@pytest.mark.parametrize("write", [append, replace, rewrite_keeping_mtime])
def test_no_change_in_a_cache_touches_a_version_that_it_has_not_seen(on_file, pfs, write):
    changes = {
        "append": "echo mine >>append",
        "overwrite": "echo mine >overwrite",
        "truncate": "truncate -s 1 truncate",
        "remove": "rm remove",
        "rename": "mv rename renamed",
        "victim": "mv source victim",
        "chmod": "chmod 600 chmod",
        "touch": "touch -d 2001-02-03 touch",
    }
    for name in [*changes, "source"]:
        (pfs / name).write_text("old\n")
    target = on_file("--backing", pfs)
    target.bbstage("cache", pfs, "/bb/c")
    target.run("cat /bb/c/*")
    for name in changes:
        write(pfs / name, THEIRS)
    theirs = describe(pfs)
    target.run("cd /bb/c; " + "; ".join(changes.values()))

    named = sorted(str(pfs / name) for name in changes)
    assert conflicts(target) == conflicts(target, "status") == named
    assert status(target)["conflicts"] == len(changes)
    target.kill()
    target.restart()
    assert conflicts(target, "uncache") == named
    assert describe(pfs) == theirs
    assert target.run("cd /bb/c; cat append overwrite truncate victim").stdout == "old\nmine\nmine\noold\n"

    target.run("cd /bb/c; mv append append.mine; mv victim victim.mine; rm overwrite truncate")
    target.bbstage("refresh", "/bb/c")
    target.bbstage("drain", "/bb/c")
    found = describe(pfs)
    assert describe_in_buffer(target, "/bb/c") == found
    assert {name: found[name] for name in changes} == {name: theirs[name] for name in changes}
    assert [contents(pfs)[name] for name in ("append.mine", "victim.mine")] == [b"old\nmine\n", b"old\n"]


def test_a_name_that_was_made_outside_is_not_taken(target, pfs):
    (pfs / "emptied/below").mkdir(parents=True)
    (pfs / "source").write_text("source")
    target.bbstage("cache", pfs, "/bb/c")
    target.run("ls -R /bb/c")
    for name in ("file", "link", "directory", "moved", "emptied/below/new"):
        (pfs / name).write_text(name)
    (pfs / "empty").touch()
    (pfs / "shared").mkdir(mode=0o700)
    theirs = contents(pfs)
    script = """
        cd /bb/c; set -C; echo mine >file; : >empty; ln -s x link; mkdir directory; mv -n source moved
        rm -r emptied; mkdir -m 755 shared.new; rmdir shared.new; mkdir shared; echo mine >shared/mine
    """
    target.run(script)
    names = ["directory", "emptied/below", "empty", "file", "link", "moved"]
    assert conflicts(target) == [str(pfs / name) for name in names]
    assert "the cache's version is /bb/c/file\n" in target.bbstage("drain", "/bb/c", check=False).refusal
    assert contents(pfs) == {**theirs, "shared/mine": b"mine\n"}
    assert (pfs / "shared").stat().st_mode & 0o777 == 0o700

    (pfs / "file").rename(pfs / "file.theirs")
    target.run("cd /bb/c; rm empty link; rmdir directory; mv moved source")
    target.bbstage("refresh", "/bb/c")
    target.bbstage("drain", "/bb/c")
    assert contents(pfs) == {**theirs, "shared/mine": b"mine\n", "file": b"mine\n", "file.theirs": b"file"}
    assert describe_in_buffer(target, "/bb/c").keys() == contents(pfs).keys()


def test_a_changed_file_that_was_removed_outside_is_made_again(target, pfs):
    (pfs / "log").write_text("old\n")
    target.bbstage("cache", pfs, "/bb/c")
    target.run("cat /bb/c/log")
    (pfs / "log").rename(pfs / "log.1")
    target.run("echo mine >>/bb/c/log")
    target.bbstage("drain", "/bb/c")
    assert contents(pfs) == {"log": b"old\nmine\n", "log.1": b"old\n"}


@pytest.mark.parametrize("drained", [True, False])
def test_a_file_that_is_fetched_in_part_is_never_completed_from_another_version(target, pfs, drained):
    (pfs / "file").write_bytes(b"a" * 4 * MIB)
    target.bbstage("cache", pfs, "/bb/c")
    target.run("head -c 1 /bb/c/file")
    if drained:
        target.run("echo -n m | dd of=/bb/c/file conv=notrunc")
        target.bbstage("drain", "/bb/c")
    replace(pfs / "file", b"b" * 4 * MIB)
    target.run("echo -n mine | dd of=/bb/c/file conv=notrunc")
    assert "Stale file handle" in target.run("tail -c 1 /bb/c/file", check=False).refusal

    target.run("mv /bb/c/file /bb/c/mine")
    target.bbstage("refresh", "/bb/c")
    assert "only parts of its own version" in target.bbstage("drain", "/bb/c", check=False).refusal
    assert target.run("head -c 5 /bb/c/mine; rm /bb/c/mine").stdout == "minea"
    target.bbstage("uncache", "/bb/c")
    assert contents(pfs) == {"file": b"b" * 4 * MIB}


def test_a_rewrite_in_the_middle_of_a_fetch_is_not_read(make_store, make_target):
    store = make_store()
    store.target.run("cat >/bb/file", input=b"a" * 8 * MIB)
    target = make_target("--backing", store.path)
    target.bbstage("cache", store.path, "/bb/c")
    store.set_speed("2MiB/s")
    with target.popen("cat /bb/c/file | tr -s a") as reader:
        wait_until(lambda: status(target)["fetched_bytes"] > 0, "the fetch")
        store.target.run("dd of=/bb/file bs=1M conv=notrunc iflag=fullblock", input=b"b" * 8 * MIB)
        store.set_speed("100GiB/s")
        reader.wait(check=False)
    assert "b" not in reader.stdout and "Stale file handle" in reader.stderr


def test_the_side_of_a_conflict_that_is_in_the_buffer_is_not_evicted(target, pfs):
    (pfs / "file").write_bytes(noise(2 * MIB))
    (pfs / "other").write_bytes(noise(8 * MIB))
    target.run("mkdir /bb/c")
    target.rpc("bbtarget_set_quota", directory="c", limit_bytes=5 * MIB)
    target.bbstage("cache", pfs, "/bb/c")
    target.run("cat /bb/c/file >/dev/null")
    append(pfs / "file", THEIRS)
    target.run("echo mine >>/bb/c/file")
    assert conflicts(target) == [str(pfs / "file")]
    target.run("cat /bb/c/other >/dev/null; mv /bb/c/file /bb/c/mine")
    target.bbstage("drain", "/bb/c")
    assert (pfs / "mine").read_bytes() == noise(2 * MIB) + b"mine\n"


def test_a_refresh_takes_in_every_kind_of_change(on_file, pfs):
    plant(pfs)
    for name in ("gone/deep/er", "to file/deep", "replaced", "many"):
        (pfs / name).mkdir(parents=True)
        (pfs / name / "x").write_text(name)
    for number in range(600):
        (pfs / f"many/{number}").touch()
    target = on_file("--backing", pfs)
    target.bbstage("cache", pfs, "/bb/c")
    target.run("ls -R /bb/c; cat /bb/c/a/4097 /bb/c/a/70000 /bb/c/a/1048576 >/dev/null")
    fetched_bytes = status(target)["fetched_bytes"]

    for name in ("gone", "to file", "replaced"):
        shutil.rmtree(pfs / name)
    (pfs / "to file").write_text("now a file")
    (pfs / "replaced/new").mkdir(parents=True)
    (pfs / "a/0").unlink()
    (pfs / "a/0").mkdir()
    (pfs / "a/4095").chmod(0o600)
    append(pfs / "a/4097", THEIRS)
    append(pfs / "a/70000", THEIRS)
    (pfs / "relative").unlink()
    (pfs / "relative").symlink_to("elsewhere")
    for number in range(0, 600, 2):
        (pfs / f"many/{number}").rename(pfs / f"many/new {number}")
    expected = describe(pfs)

    target.bbstage("refresh", "/bb/c/many")
    assert target.run("ls /bb/c/gone /bb/c/many/new\\ 0").returncode == 0
    target.bbstage("refresh", "/bb/c")
    target.run("cat /bb/c/a/1048576 >/dev/null")
    assert status(target)["fetched_bytes"] == fetched_bytes
    target.kill()
    target.restart()
    target.bbstage("drain", "/bb/c")
    target.run("ls /bb/c/a/4095 /bb/c/replaced/new; rm /bb/c/sparse")
    target.bbstage("drain", "/bb/c")
    del expected["sparse"]
    assert describe_in_buffer(target, "/bb/c") == describe(pfs) == expected


def test_a_users_file_with_a_name_like_the_caches_own_is_neither_dropped_nor_removed(target, pfs):
    """As when a tree with what an earlier drain or copy has left is unpacked into a cache."""
    names = [".bbstage-aside-12", ".bbstage-aside-12-file", ".bbstage-draft", "file.bbstage-aside-12"]
    target.bbstage("cache", pfs, "/bb/c")
    target.run(f"cd /bb/c; echo mine | tee {' '.join(names)}")
    for command in ("drain", "refresh"):
        target.bbstage(command, "/bb/c")
    assert sorted(target.run("ls -A /bb/c").stdout.split()) == names
    target.bbstage("uncache", "/bb/c")
    assert contents(pfs) == dict.fromkeys(names, b"mine\n")


def test_a_file_that_is_open_when_a_refresh_replaces_it_is_stale(target, pfs):
    (pfs / "file").write_text("old")
    target.bbstage("cache", pfs, "/bb/c")
    code = f"""
import subprocess
fd = os.open("/bb/c/file", os.O_RDWR)
os.read(fd, 3)
open("{pfs}/file", "a").write(" and new")
subprocess.run(["{target.build.bbstage}", "refresh", "/bb/c"], check=True)
try:
    os.write(fd, b"lost")
except OSError as error:
    print(errno.errorcode[error.errno], open("/bb/c/file").read())
"""
    assert python(target, code) == "ESTALE old and new\n"


def test_a_refresh_that_cannot_be_made_says_why_and_drops_nothing(target, pfs):
    (pfs / "run").mkdir()
    (pfs / "run/file").write_text("kept")
    target.bbstage("cache", pfs / "run", "/bb/c")
    target.run("cat /bb/c/file")
    (pfs / "run").rename(pfs / "away")
    for words, code, text in [
        (["refresh", "/bb/c"], 1, f"{pfs}/run: No such file"),
        (["refresh", "/bb/c/file"], 1, "/bb/c/file: Not a directory"),
        (["refresh", "/bb"], 1, "It is not in a cache"),
        (["refresh", "--read-only", "/bb/c"], 2, "--read-only is only for cache"),
    ]:
        refused = target.bbstage(*words, check=False)
        assert (refused.returncode, text in refused.stderr) == (code, True), refused.stderr
    assert target.run("cat /bb/c/file").stdout == "kept"
