"""Several caches of one directory, and several users of one cache."""

import os
import pwd
import shutil
import struct

import pytest
from caches import contents, directory_on, python, status

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root: it acts as several users")
OWNER, NAMED_USER, GROUP, NAMED_GROUP, MASK, OTHER = 1, 2, 4, 8, 16, 32


def refusal(target, backing, directory="/bb/second", **how):
    refused = target.bbstage("cache", backing, directory, check=False, **how)
    assert refused.returncode == 1 and "overlaps a writable cache" in refused.stderr, refused.stderr
    return refused.stderr


def test_a_second_writable_cache_of_an_overlapping_directory_is_refused(on_file, pfs, ordinary_user):
    (pfs / "a/run/below").mkdir(parents=True)
    (pfs / "a/run2").mkdir()
    (pfs / "link").symlink_to("a/run")
    target = on_file("--backing", pfs)
    target.bbstage("cache", pfs / "link", "/bb/first")
    target.kill()
    target.restart()
    for backing in (pfs, pfs / "a", pfs / "a/run", pfs / "link/below", pfs / "a/run2/../run"):
        assert f": /bb/first, of {pfs}/a/run;" in refusal(target, backing, user=ordinary_user)
    assert target.run("ls /bb").stdout == "first\n"
    target.bbstage("cache", pfs / "a/run2", "/bb/beside")
    target.bbstage("uncache", "/bb/first")
    target.bbstage("cache", pfs / "a/run", "/bb/second")


def test_of_requests_that_race_on_several_targets_one_wins(make_cluster, pfs):
    cluster = make_cluster(3, "--backing", pfs)
    tops = [directory_on(cluster, name) for name in ("t0", "t1", "t2")]
    directories = [f"{top}/{name}" for top in tops for name in "ab"]
    cluster.run(["mkdir", *directories])
    code = f"""
import threading
def make(directory):
    start.wait()
    try:
        os.setxattr(directory, "bbtarget.cache", b"{pfs}")
        print(directory + "\\n", end="")
    except OSError as error:
        assert error.errno == errno.EADDRINUSE
start = threading.Barrier({len(directories)})
for directory in {directories}:
    threading.Thread(target=make, args=[directory]).start()
"""
    for _ in range(5):
        (winner,) = python(cluster, code).split()
        cluster[0].bbstage("uncache", winner)


def test_a_cache_holds_its_directory_while_its_target_is_down_and_not_once_its_store_is_gone(
    make_cluster, pfs
):
    cluster = make_cluster(3, "--backing", pfs)
    first, second = directory_on(cluster, "t1"), directory_on(cluster, "t2")
    for name in ("run", "free"):
        (pfs / name).mkdir()
    cluster[0].bbstage("cache", pfs / "run", first)
    assert f"{first}, of {pfs}/run, on t1;" in refusal(cluster[0], pfs, second)
    cluster[1].kill()
    assert f"{first}, of {pfs}/run, on t1;" in refusal(cluster[0], pfs, second)
    cluster[0].bbstage("cache", pfs / "free", f"{second}/free")
    cluster[1].start()
    cluster.settle()
    cluster[0].bbstage("cache", pfs / "run", f"{second}/run")


def test_any_number_of_read_only_caches_mirror_a_directory_and_change_nothing(on_file, pfs):
    (pfs / "directory").mkdir()
    (pfs / "file").write_text("old")
    target = on_file("--backing", pfs)
    target.bbstage("cache", "--read-only", pfs, "/bb/c")
    target.bbstage("cache", pfs, "/bb/writable")
    target.bbstage("cache", "--read-only", pfs, "/bb/third")
    assert "of another kind" in target.bbstage("cache", pfs, "/bb/c", check=False).refusal
    target.kill()
    target.restart()
    assert status(target)["read_only"] == "yes"
    changes = [": >>file", ": >new", "truncate -s 0 file", "rm file", "mv file new", "chmod 600 file"]
    for change in [*changes, "touch file", "mkdir new", "rmdir directory", "ln -s file new"]:
        assert "Read-only file system" in target.run(f"cd /bb/c; {change}", check=False).refusal, change
    assert target.run("test -w /bb/c/file", check=False).returncode == 1
    assert target.run("cat /bb/c/file; echo new >/bb/writable/file").stdout == "old"
    target.bbstage("drain", "/bb/writable")
    target.bbstage("refresh", "/bb/c")
    assert target.run("cat /bb/c/file /bb/third/file").stdout == "new\nnew\n"
    target.bbstage("uncache", "/bb/c")
    assert contents(pfs) == {"directory": None, "file": b"new\n"}


def set_acl(path, *entries, kind="access"):
    """Each entry is a tag, permissions, and for a named one its id."""
    packed = (struct.pack("<HHi", *(*entry, -1)[:3]) for entry in sorted(entries))
    os.setxattr(path, f"system.posix_acl_{kind}", struct.pack("<I", 2) + b"".join(packed))


def shut_out(path, how):
    """Keeps the user daemon out. All ways but the first leave a mode that would let it in."""
    daemon = pwd.getpwnam("daemon")
    shutil.chown(path, "nobody", daemon.pw_gid if how != "named group" else "nogroup")
    entries = {
        "mode": [(GROUP, 0), (OTHER, 0)],
        "mask": [(NAMED_USER, 5, 12345), (GROUP, 0), (MASK, 5), (OTHER, 0)],
        "named user": [(NAMED_USER, 0, daemon.pw_uid), (GROUP, 5), (MASK, 5), (OTHER, 5)],
        "named group": [(NAMED_GROUP, 0, daemon.pw_gid), (GROUP, 5), (MASK, 5), (OTHER, 5)],
    }
    set_acl(path, (OWNER, 7), *entries[how])


def is_denied(target, script):
    return "Permission denied" in target.run(script, user="daemon", check=False).refusal


@needs_root
@pytest.mark.parametrize("how", ["mode", "mask", "named user", "named group"])
def test_a_cache_keeps_out_whom_the_backing_file_system_does(target, pfs, how):
    for name in ("home/run", "open/closed"):
        (pfs / name).mkdir(parents=True)
        (pfs / name / "file").write_text("secret")
    for name in ("private", "public"):
        (pfs / "open" / name).write_text(name)
    for name in ("home", "open/closed", "open/private"):
        shut_out(pfs / name, how)
    target.run("mkdir -m 755 /bb/made", user="nobody")
    target.bbstage("cache", pfs / "home/run", "/bb/made", user="nobody")
    target.bbstage("cache", pfs / "open", "/bb/c", user="nobody")

    assert target.run("cat /bb/made/file /bb/c/closed/file /bb/c/private", user="nobody").stdout
    for backing, cached in [(pfs / "home/run", "/bb/made"), (pfs / "open/closed", "/bb/c/closed")]:
        for script in ("cat {}/file", "stat {}/file", "ls {}"):
            assert is_denied(target, script.format(backing)) and is_denied(target, script.format(cached))
    assert is_denied(target, f"cat {pfs}/open/private") and is_denied(target, "cat /bb/c/private")
    assert target.run("cat /bb/c/public", user="daemon").stdout == "public"

    before = os.stat(pfs / "open/private").st_mode
    target.run("echo more >>/bb/c/private", user="nobody")
    target.bbstage("drain", "/bb/c")
    assert os.stat(pfs / "open/private").st_mode == before

    shut_out(pfs / "open", how)
    assert "not permitted" in target.bbstage("refresh", "/bb/c", user="daemon", check=False).refusal
    target.bbstage("refresh", "/bb/c", user="nobody")
    assert is_denied(target, "cat /bb/c/public")


@needs_root
def test_a_directory_that_is_closed_before_its_first_listing_shows_no_names(target, pfs):
    (pfs / "d/secret").mkdir(parents=True)
    target.bbstage("cache", pfs, "/bb/c")
    target.run("ls /bb/c")
    (pfs / "d").chmod(0o700)
    assert is_denied(target, "ls /bb/c/d")


@needs_root
def test_a_drain_opens_nothing_that_a_default_acl_or_a_chmod_outside_has_closed(target, pfs):
    for name in ("inherits", "closed"):
        (pfs / name).mkdir()
    set_acl(
        pfs / "inherits",
        (OWNER, 7),
        (NAMED_USER, 5, 12345),
        (GROUP, 0),
        (MASK, 5),
        (OTHER, 0),
        kind="default",
    )
    target.bbstage("cache", pfs, "/bb/c")
    target.run("ls -R /bb/c")
    (pfs / "closed").chmod(0o700)
    target.run("cd /bb/c; echo secret | tee inherits/file closed/file")
    target.bbstage("drain", "/bb/c")
    for top in (pfs, "/bb/c"):
        assert is_denied(target, f"cat {top}/inherits/file") and is_denied(target, f"cat {top}/closed/file")


@needs_root
def test_closing_one_name_of_a_file_closes_its_others(target, pfs):
    (pfs / "a").write_text("secret")
    os.link(pfs / "a", pfs / "b")
    target.bbstage("cache", pfs, "/bb/c")
    target.run("cat /bb/c/b", user="daemon")
    target.run("chmod 600 /bb/c/a")
    target.bbstage("drain", "/bb/c")
    assert is_denied(target, f"cat {pfs}/b") and is_denied(target, "cat /bb/c/b")


@needs_root
@pytest.mark.parametrize("part_size", ["64M", "1M"])
def test_a_copy_without_its_acl_is_no_more_open_than_its_source(target, pfs, part_size):
    (pfs / "source/directory").mkdir(parents=True)
    (pfs / "source/file").write_bytes(bytes(2 << 20))
    for name in ("directory", "file"):
        shut_out(pfs / "source" / name, "mask")
    target.bbstage("--part-size", part_size, "in", pfs / "source", "/bb/copy")
    target.bbstage("--part-size", part_size, "out", "/bb/copy", pfs / "back")
    assert target.run(f"stat -c %a /bb/copy/* {pfs}/back/*").stdout == "700\n" * 4

    acl = os.getxattr(pfs / "source/directory", "system.posix_acl_access")
    target.run("chmod 750 /bb/copy/file")
    target.bbstage("--force", "out", "/bb/copy", pfs / "source")
    assert os.getxattr(pfs / "source/directory", "system.posix_acl_access") == acl
    assert (pfs / "source/file").stat().st_mode & 0o777 == 0o700
