"""Cache mode."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from caches import free_bytes, interpose, python, status
from trees import MIB, describe, describe_in_buffer, noise, plant

from bbperf.process import Process, wait_until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root: it acts as several users")
STEPS = 600
CHURN = [sys.executable, Path(__file__).with_name("churn.py")]


def used_bytes(target):
    blocks, free, size = map(int, target.run("stat -f -c '%b %f %S' /bb").stdout.split())
    return (blocks - free) * size


def test_names_and_data_are_fetched_when_they_are_asked_for(target, pfs):
    plant(pfs)
    (pfs / "big").write_bytes(noise(30 * MIB))
    before = describe(pfs)
    target.bbstage("--job-id", "j", "cache", pfs, "/bb/c")

    assert target.run("stat -c '%s %b' /bb/c/a/deep/../../big").stdout == f"{30 * MIB} {30 * 2048}\n"
    assert status(target)["fetched_bytes"] == used_bytes(target) == 0
    read = python(target, f"print(os.pread(os.open('/bb/c/big', 0), 8, {20 * MIB + 5}).hex())")
    assert bytes.fromhex(read) == noise(30 * MIB)[20 * MIB + 5 :][:8]
    assert status(target)["fetched_bytes"] == target.jobs()["j"]["write_bytes"] == MIB
    assert python(target, "f = os.open('/bb/c/big', 0); print(os.lseek(f, 5, 3), os.lseek(f, 5, 4))") == (
        f"5 {30 * MIB}\n"
    )
    assert describe_in_buffer(target, "/bb/c") == before

    target.bbstage("uncache", "/bb/c")
    assert target.run("ls -A /bb/c; rmdir /bb/c").stdout == "" and used_bytes(target) == 0
    assert describe(pfs) == before


def test_a_tree_that_is_written_drains_with_its_attributes(make_target, pfs, scratch, ordinary_user):
    target = make_target("--backing", pfs)
    (scratch / "tree").mkdir()
    plant(scratch / "tree")
    (scratch / "tree/empty directory").chmod(0o715)
    target.bbstage("cache", pfs, "/bb/c", user=ordinary_user)
    target.run(f"cp -r --preserve=mode,timestamps {scratch}/tree /bb/c/tree", user=ordinary_user)
    target.bbstage("drain", "/bb/c", user=ordinary_user)
    assert describe(pfs / "tree") == describe_in_buffer(target, "/bb/c/tree") != {}
    assert (pfs / "tree/sparse").stat().st_blocks * 512 < MIB
    assert (pfs / "tree/a/1").owner() == ordinary_user
    assert status(target)["state"] == "drained"


def plant_twins(target, pfs, scratch):
    """Caches a small tree under a small quota, and returns a local directory with the same tree."""
    target.run("mkdir /bb/c")
    target.rpc("bbtarget_set_quota", directory="c", limit_bytes=6 * MIB)
    twin = scratch / "twin"
    for top in (pfs, twin):
        Process([*CHURN, "plant", top]).wait()
    target.bbstage("cache", pfs, "/bb/c")
    return twin


@pytest.mark.parametrize(("seed", "crashes"), [(1, 0), (2, 3)])
def test_random_changes_leave_the_backing_directory_as_a_local_one(make_target, pfs, scratch, seed, crashes):
    """The store is far smaller than the files, so their data comes and goes all the time."""
    seed = int(os.environ.get("BB_SEED", seed))
    target = make_target("--backing", pfs, "--size", "32M", devices=[scratch / "device"])
    twin = plant_twins(target, pfs, scratch)

    evicted_bytes = 0  # each start of the target counts its own
    with target.popen([*CHURN, "run", seed, STEPS, twin, "/bb/c"]) as running:
        for crash in range(crashes):
            due = STEPS * (crash + 1) // (crashes + 1)
            wait_until(
                lambda n=due: len(running.stdout) >= n or running.returncode is not None, "changes", 200
            )
            evicted_bytes += status(target)["evicted_bytes"]
            target.kill()
            target.restart()
        running.wait(250)
    assert evicted_bytes + status(target)["evicted_bytes"] > 0
    target.bbstage("drain", "/bb/c")
    in_buffer = describe_in_buffer(target, "/bb/c")
    # After a crash, a file that was open when it was removed stays aside until the cache lets go of it.
    target.bbstage("uncache", "/bb/c")
    assert describe(pfs, times=False) == describe(twin, times=False)
    assert describe(pfs) == in_buffer


@pytest.mark.parametrize("settings", [[], ["INTERPOSE_LUSTRE=1"]], ids=["ext4", "lustre"])
def test_refreshes_among_random_changes_take_nothing_of_the_caches_own_for_anothers(
    on_file, pfs, scratch, settings
):
    target = interpose(on_file("--backing", pfs, start=False), *settings)
    twin = plant_twins(target, pfs, scratch)
    with target.popen([*CHURN, "run", os.environ.get("BB_SEED", 3), STEPS // 2, twin, "/bb/c"]) as running:
        while running.returncode is None:
            target.bbstage("refresh", "/bb/c")
        running.wait()
    target.bbstage("uncache", "/bb/c")
    assert describe(pfs, times=False) == describe(twin, times=False)


def test_changes_are_absorbed_while_the_backing_store_hangs_and_survive_a_crash(make_store, on_file):
    store = make_store()
    store.target.run("mkdir -p /bb/d/sub; cd /bb; for f in a b gone cut d/sub/x; do echo $f-old >$f; done")
    target = on_file("--backing", store.path)
    target.bbstage("cache", store.path, "/bb/c")
    target.run("ls -R /bb/c")
    with store.hung():
        script = """
            cd /bb/c; cat >new; mv a t; mv b a; mv t b; rm gone; truncate -s 2 cut; truncate -s 4 cut
            mv d/sub sub; mv d sub/d; chmod 600 sub/x; ln -s new link; cmp new new
        """
        target.run(script, input=noise(5 * MIB))
        with target.popen("cat /bb/c/a") as reader:
            wait_until(lambda: status(target)["dirty_bytes"] == 5 * MIB, "the status")
            target.run("echo fine >/bb/ordinary; cat /bb/ordinary")
            assert reader.returncode is None
        target.process.signal(9)
    target.kill()
    target.restart()
    target.bbstage("drain", "/bb/c")
    found = store.target.run("cd /bb; find . -mindepth 1 -printf '%P %m\\n' | sort; cat a b cut sub/x").stdout
    assert found == (
        "a 644\nb 644\ncut 644\nlink 777\nnew 644\nsub 755\nsub/d 755\nsub/x 600\n"
        "b-old\na-old\ncu\0\0d/sub/x-old\n"
    )
    assert (store.path / "new").read_bytes() == noise(5 * MIB)


def test_a_name_that_comes_and_goes_before_its_turn_still_sets_its_directorys_time(make_store, make_target):
    store = make_store()
    store.target.run("mkdir /bb/d /bb/e; touch /bb/e/file")
    target = make_target("--backing", store.path)
    target.bbstage("cache", store.path, "/bb/c")
    target.run("ls -R /bb/c")
    with store.hung():
        target.run("cd /bb/c; chmod 600 e/file; mv e/file d; mv d/file e")
    target.bbstage("drain", "/bb/c")
    assert describe(store.path) == describe_in_buffer(target, "/bb/c")


def test_a_writer_waits_for_the_drain_and_holds_up_nobody(make_store, make_target, scratch):
    store = make_store()
    target = make_target("--backing", store.path, devices=["ram:32M"])
    (scratch / "data").write_bytes(noise(44 * MIB))
    target.bbstage("cache", store.path, "/bb/c")
    target.run("ls /bb/c; echo hello >/bb/ordinary")

    with store.hung():
        writer = target.popen(f"dd if={scratch}/data of=/bb/c/big bs=16M")
        wait_until(lambda: free_bytes(target) < MIB, "a full buffer")
        assert "No space left" in target.run("dd if=/dev/zero of=/bb/more bs=1M count=2", check=False).refusal
        assert target.run("cat /bb/ordinary").stdout == "hello\n"
        wait_until(lambda: target.rpc("bbtarget_get_reactors")[0]["in_flight"] == 0, "all buffers to be free")
        assert writer.returncode is None and status(target)["evicted_bytes"] == 0
    with writer:
        writer.wait()
    target.run(f"cmp {scratch}/data /bb/c/big")
    target.bbstage("drain", "/bb/c")
    store.target.run(f"cmp {scratch}/data /bb/big")

    # Clean data makes way for ordinary files too.
    target.run("fallocate -l 20M /bb/more; dd if=/dev/zero of=/bb/more bs=1M count=20")
    with store.hung(), target.popen("cat /bb/c/big >/dev/null"):
        wait_until(lambda: target.status()["open_files"] > 0, "the reader")
        target.stop()


def test_what_cannot_be_drained_is_kept_and_named(make_store, make_target):
    store = make_store(size="32M")
    store.target.run("dd if=/dev/zero of=/bb/ballast bs=1M count=20")
    target = make_target("--backing", store.path, devices=["ram:64M"])
    target.bbstage("cache", store.path, "/bb/c")
    target.run("cat >/bb/c/result", input=noise(16 * MIB))

    for command in ("drain", "uncache", "status"):
        failed = target.bbstage(command, "/bb/c", check=False)
        assert failed.returncode == 1
        assert failed.stderr.startswith(f"bbstage: {store.path}/result: No space left on device\n")
    assert "No space left" in target.run("dd if=/dev/zero of=/bb/c/more bs=1M count=100", check=False).refusal

    target.run("rm /bb/c/more /bb/c/ballast")
    target.bbstage("uncache", "/bb/c")
    assert os.listdir(store.path) == ["result"] and (store.path / "result").read_bytes() == noise(16 * MIB)


def test_an_open_file_never_reads_as_zeros(target, pfs):
    for name in ("removed", "discarded", "changed"):
        (pfs / name).write_text(name)
    target.bbstage("cache", pfs, "/bb/c")
    code = f"""
import subprocess
def bbstage(*words):
    subprocess.run(["{target.build.bbstage}", *words, "/bb/c"], check=True)
def read(fd):
    try:
        print(os.read(fd, 99).decode())
    except OSError as error:
        print(errno.errorcode[error.errno])
removed, discarded, changed = (os.open("/bb/c/" + name, 0) for name in ("removed", "discarded", "changed"))
os.unlink("/bb/c/removed")
bbstage("drain")
print(os.path.exists("{pfs}/removed"))
read(removed)
open("{pfs}/changed", "w").write("by someone else")
read(changed)
bbstage("uncache")
read(discarded)
"""
    assert python(target, code).split() == ["False", "removed", "ESTALE", "ESTALE"]
    assert sorted(os.listdir(pfs)) == ["changed", "discarded"]


def test_what_a_cache_cannot_do_is_refused(on_file, pfs):
    target = on_file("--backing", pfs)
    (pfs / "other").mkdir()
    target.bbstage("cache", pfs, "/bb/c")
    target.bbstage("cache", pfs, "/bb/c")
    target.run("touch /bb/c/file /bb/file; mkdir -p /bb/full/x")
    code = """
for call in (
    lambda: os.link("/bb/c/file", "/bb/c/link"),
    lambda: os.link("/bb/file", "/bb/c/link"),
    lambda: os.rename("/bb/c/file", "/bb/out"),
    lambda: os.rename("/bb/full", "/bb/c/in"),
    lambda: os.rename("/bb/full/x", "/bb/c"),
    lambda: os.rmdir("/bb/c"),
    lambda: os.setxattr("/bb/c/file", "user.x", b""),
    lambda: os.open("/bb/c", os.O_TMPFILE | os.O_RDWR),
):
    try:
        call()
    except OSError as error:
        print(error.errno)
"""
    assert list(map(int, python(target, code).split())) == [1, 18, 18, 18, 39, 39, 95, 95]
    for words, text in [
        (["cache", pfs / "other", "/bb/c"], "/bb/c: It is a cache of another directory"),
        (["cache", pfs / "other", "/bb/c/other"], "lies in a cache"),
        (["cache", pfs, "/bb/full"], "Only an empty directory"),
        (["cache", pfs, "/bb"], "below the mount"),
        (["cache", pfs / "missing", "/bb/x"], "missing: No such file"),
        (["drain", "/bb/full"], "/bb/full: It is not in a cache"),
        (["uncache", "/bb/c/other"], "name the cache's own directory"),
    ]:
        refused = target.bbstage(*words, check=False)
        assert (refused.returncode, text in refused.stderr) == (1, True), refused.stderr
    target.bbstage("uncache", "/bb/full")
    with pytest.raises(Exception, match="is in a cache"):
        target.rpc("bdev_bbfs_create", name="b", path="/c/disk", size_bytes=MIB, job="j")

    target.options = ["--size", "64M"]
    target.restart()
    target.run("echo kept >/bb/c/file")
    assert "start it with --backing" in target.bbstage("uncache", "/bb/c", check=False).refusal
    target.bbstage("uncache", "--discard", "/bb/c")
    assert target.run("ls -A /bb/c").stdout == ""


@needs_root
def test_a_cache_has_its_owners_rights_and_only_the_owner_changes_it(make_target, pfs):
    target = make_target("--backing", pfs, "--stager", "daemon")
    (pfs / "closed").mkdir(mode=0o700)
    (pfs / "secret").write_text("secret")
    (pfs / "secret").chmod(0o600)
    (pfs / "shared").write_text("shared")
    (pfs / "shared").chmod(0o666)
    (pfs / "way out").symlink_to("../outside")
    (pfs.parent / "outside").write_text("outside")
    target.bbstage("--user", "nobody", "cache", pfs, "/bb/c")
    target.run("chmod 777 /bb/c")

    for user, script in [
        ("nobody", "cat /bb/c/secret"),
        ("nobody", "ls /bb/c/closed"),
        (None, "cat /bb/c/secret"),
        ("daemon", "echo x >>/bb/c/shared"),
        ("daemon", "touch /bb/c/new"),
        ("daemon", "rm -f /bb/c/shared"),
    ]:
        assert "Permission denied" in target.run(script, user=user, check=False).refusal, script
    assert "No such file" in target.run("cat '/bb/c/way out'", user="nobody", check=False).refusal
    assert target.run("cat /bb/c/shared", user="daemon").stdout == "shared"
    assert "not permitted" in target.bbstage("uncache", "/bb/c", user="daemon", check=False).refusal
    target.run("echo more >>/bb/c/shared", user="nobody")
    target.bbstage("--user", "nobody", "uncache", "/bb/c", user="daemon")
    assert (pfs / "shared").read_text() == "sharedmore\n"


@needs_root
@pytest.mark.parametrize(
    ("mode", "group", "shown"), [(0o700, "nogroup", "700"), (0o750, "nogroup", "750"), (0o750, "root", "700")]
)
def test_a_cache_does_not_open_a_private_directory_to_others(target, pfs, mode, group, shown):
    (pfs / "private").mkdir()
    (pfs / "private").chmod(mode)
    shutil.chown(pfs / "private", "nobody", group)
    (pfs / "private/notes").write_text("mine")
    target.bbstage("--user", "nobody", "cache", pfs / "private", "/bb/c")
    assert "Permission denied" in target.run("cat /bb/c/notes", user="daemon", check=False).refusal
    assert target.run("stat -c %a /bb/c; cat /bb/c/notes", user="nobody").stdout == f"{shown}\nmine"
