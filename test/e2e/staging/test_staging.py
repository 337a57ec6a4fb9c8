"""bbstage in and out."""

import contextlib
import os
import pwd
import re
import signal
import struct

import pytest
from trees import MIB, describe, describe_in_buffer, noise, plant

from bbperf.process import Process, run, wait_until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root: it acts as several users")
SLOW, FAST = "2MiB/s", "100GiB/s"


def start(target, *words):
    return Process([target.build.bbstage, *words], env=target.env())


def put(target, path, data):
    target.run(f"cat >{path}", input=data)


def drafts(directory):
    return [path for path in directory.iterdir() if re.fullmatch(r"\.bbstage-\w+", path.name)]


@pytest.mark.parametrize("part_size", ["64M", "1M"])
def test_a_tree_goes_in_and_out_with_its_modes_times_links_and_holes(target, pfs, part_size):
    plant(pfs / "source")
    expected = describe(pfs / "source")

    staged = target.bbstage("--part-size", part_size, "--progress", "in", pfs / "source", "/bb/new/parents/x")
    assert staged.stdout.startswith("staged in 15 files, 52.07 MiB")
    assert "[####################] 100%" in staged.stderr
    assert describe_in_buffer(target, "/bb/new/parents/x") == expected
    facts = target.run("cd /bb/new/parents/x; stat -c '%h %b' third sparse").stdout.split()
    assert facts[0] == "3" and int(facts[3]) * 512 < MIB

    target.bbstage("--part-size", part_size, "--reread", "out", "/bb/new/parents/x", pfs / "made/back")
    back = pfs / "made/back"
    atime = target.run("stat -c %X /bb/new/parents/x/a/1").stdout
    assert int((back / "a/1").stat().st_atime) == int(atime)
    assert describe(back) == expected
    assert (back / "third").stat().st_nlink == 3 and (back / "third").samefile(back / "a/70000")
    assert (back / "sparse").stat().st_blocks * 512 < MIB

    (back / "a/4097").write_text("stale")
    (back / "relative").unlink()
    (back / "relative").symlink_to("elsewhere")
    again = target.bbstage("--part-size", part_size, "out", "/bb/new/parents/x", back)
    assert (
        again.stdout.startswith("staged out 2 files, 4.001 KiB") and "already there: 13 files" in again.stdout
    )
    assert describe(back) == expected
    assert "already" not in target.bbstage("--force", "out", "/bb/new/parents/x/a/1", back / "a").stdout


def test_a_directory_larger_than_one_answer_is_copied_whole(target, pfs):
    (pfs / "many").mkdir()
    for index in range(700):
        (pfs / f"many/{index:0200}").write_text(str(index))
    target.bbstage("in", pfs / "many", "/bb/many")
    target.bbstage("out", "/bb/many", pfs / "back")
    assert describe(pfs / "back") == describe(pfs / "many")


def test_the_destination_is_read_as_cp_would(target, pfs, scratch):
    (pfs / "file").write_text("x")
    (pfs / "tree").mkdir(mode=0o755)
    (scratch / "alias").symlink_to(pfs)
    target.run("mkdir -m 700 /bb/job")
    target.bbstage("in", "./file", "/bb//job/./renamed", cwd=pfs)
    target.bbstage("in", scratch / "alias/file", "/bb/job")
    target.bbstage("in", pfs / "file", "/bb/job/new/")
    target.bbstage("in", f"{pfs}/tree/", "/bb/job")
    found = target.run("stat -c %a /bb/job; find /bb/job -type f | sort").stdout.split()
    assert found == ["700", "/bb/job/file", "/bb/job/new/file", "/bb/job/renamed"]


def test_each_failure_is_named_and_the_rest_is_copied(target, make_target, pfs):
    (pfs / "tree").mkdir()
    for name in ("good", "in the way"):
        (pfs / "tree" / name).write_text(name)
    os.mkfifo(pfs / "tree/pipe\033")
    target.run("mkdir -p '/bb/tree/in the way/x'")
    failed = target.bbstage("in", pfs / "tree", "/bb/tree", check=False)
    assert failed.returncode == 1 and "2 failed" in failed.stdout
    assert sorted(failed.stderr.splitlines()) == [
        "bbstage: /bb/tree/in the way: Is a directory",
        f"bbstage: {pfs}/tree/pipe?: It is not a file, a directory or a symbolic link",
    ]
    assert target.run("ls -A /bb/tree").stdout == "good\nin the way\n"

    for words, status, text in [
        (["in", pfs / "missing", "/bb/x"], 1, f"{pfs}/missing: No such file"),
        (["out", "/bb/missing", pfs / "x"], 1, "/bb/missing: No such file"),
        (["out", "/bb/tree", pfs / "tree/good"], 1, f"{pfs}/tree/good: Not a directory"),
        (["in", "/bb/tree", pfs], 2, "is not under the burst buffer's mount"),
        (["in", pfs], 2, "in takes two paths"),
        (["in", "", "/bb/x"], 2, "names no path"),
        (["inn", pfs, "/bb/x"], 2, '"inn" is not a command'),
        (["--part-size", "1Q", "in", pfs, "/bb/x"], 2, '"1Q"'),
        (["--user", "no such", "in", pfs, "/bb/x"], 2, 'no user "no such"'),
    ]:
        refused = target.bbstage(*words, check=False)
        assert (refused.returncode, text in refused.stderr) == (status, True), refused.stderr

    bare = make_target()
    assert "start it with --backing" in bare.bbstage("in", pfs, "/bb/x", check=False).refusal
    unstarted = make_target("--backing", pfs / "missing", start=False).spawn().wait(check=False)
    assert f'"{pfs}/missing" as the backing directory: No such file' in unstarted.refusal


def test_nothing_outside_the_backing_directory_is_read_or_written(target, pfs):
    outside = pfs.parent / "outside"
    outside.mkdir()
    (outside / "secret").write_text("secret")
    (pfs / "absolute").symlink_to(outside)
    (pfs / "relative").symlink_to("../outside")
    (pfs / "tree").mkdir()
    (pfs / "tree/sub").symlink_to(outside)
    (pfs / "tree/file").symlink_to(outside / "secret")
    target.run("mkdir -p /bb/tree/sub; echo new | tee /bb/tree/file /bb/tree/sub/secret")

    for way in (outside, pfs / "absolute", pfs / "relative", pfs / "../outside"):
        for words in (
            ["in", way / "secret", "/bb/x"],
            ["out", "/bb/tree", way / "x"],
            ["cache", way, "/bb/c"],
        ):
            refused = target.bbstage(*words, check=False)
            assert refused.returncode == 1 and "backing directory" in refused.stderr
    assert (
        f"{pfs}/tree/sub: Not a directory"
        in target.bbstage("out", "/bb/tree", pfs / "tree", check=False).refusal
    )
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"secret": "secret"}
    assert target.run("ls /bb").stdout == "tree\n"


@needs_root
def test_it_has_the_rights_of_the_user_who_asks(make_target, pfs):
    target = make_target("--backing", pfs, "--stager", "daemon")
    nobody, daemon = pwd.getpwnam("nobody"), pwd.getpwnam("daemon")
    (pfs / "roots").mkdir(mode=0o755)
    for name, mode in (("public", 0o4755), ("private", 0o600), ("groups", 0o640)):
        (pfs / "roots" / name).write_text(name)
        os.chown(pfs / "roots" / name, 0, daemon.pw_gid)
        (pfs / "roots" / name).chmod(mode)

    failed = target.bbstage("in", pfs / "roots", "/bb/n", user="nobody", check=False)
    assert sorted(failed.refusal.splitlines()) == [
        f"bbstage: {pfs}/roots/{name}: Permission denied" for name in ("groups", "private")
    ]
    assert target.run("stat -c '%n %U %a' /bb/n/*").stdout == "/bb/n/public nobody 755\n"
    in_group = [
        "setpriv",
        f"--reuid={nobody.pw_uid}",
        f"--regid={nobody.pw_gid}",
        f"--groups={daemon.pw_gid}",
    ]
    run([*in_group, target.build.bbstage, "in", pfs / "roots/groups", "/bb/n"], env=target.env())

    for asker in (None, "daemon"):
        words = ["--user", "nobody", "out", "/bb/n"]
        assert "Permission denied" in target.bbstage(*words, pfs / "roots/x", user=asker, check=False).refusal
        target.bbstage(*words, pfs / f"by-{asker}", user=asker)
        assert (pfs / f"by-{asker}/public").stat().st_uid == nobody.pw_uid

    own = make_target("--backing", pfs, user="nobody")
    own.bbstage("in", pfs / "roots/public", "/bb/x", user="nobody")
    assert "acts only for the user who runs it" in own.bbstage("in", pfs, "/bb/y", check=False).refusal


def test_it_is_charged_to_the_job(target, pfs):
    (pfs / "file").write_bytes(noise(3 * MIB))
    target.bbstage("--job-id", "j7", "--job-size", 5, "in", pfs / "file", "/bb/file")
    target.bbstage("--job-id", "j7", "--job-size", 5, "out", "/bb/file", pfs / "back")
    job = target.jobs()["j7"]
    assert (job["write_bytes"], job["read_bytes"], job["size"]) == (3 * MIB, 3 * MIB, 5)
    wait_until(lambda: target.status()["clients"] == 0, "the movers to leave")


def marked_parts(pfs):
    marks = b"".join(path.read_bytes() for path in pfs.glob("*.parts"))
    return sum(word != 0 for (word,) in struct.iter_unpack("<Q", marks[: len(marks) // 8 * 8]))


@pytest.mark.parametrize("who_dies", ["target", "both"])
def test_it_resumes_after_a_crash_and_the_name_appears_only_then(make_target, pfs, scratch, who_dies):
    options = ["--backing", pfs, "--size", "128M", "--device-speed", FAST]
    target = make_target(*options, devices=[scratch / "device"])
    data = noise(40 * MIB)
    put(target, "/bb/big", data)
    target.rpc("bbtarget_set_device_speed", speed="8MiB/s")
    words = ["--job-id", "j", "--part-size", "1M", "--parallel", 1, "out", "/bb/big", pfs / "big"]

    with start(target, *words) as staging:
        wait_until(lambda: marked_parts(pfs) >= 3, "some parts")
        target.kill()
        if who_dies == "both":
            staging.kill()
        done = marked_parts(pfs)
        assert not (pfs / "big").exists()
        target.restart()
        summary = staging.wait().stdout if who_dies == "target" else target.bbstage(*words).stdout
    assert "already there: 0 files" in summary
    assert target.jobs()["j"]["read_bytes"] == (40 - done) * MIB
    assert (pfs / "big").read_bytes() == data and os.listdir(pfs) == ["big"]


@pytest.mark.parametrize("harm", ["copy", "source"])
def test_damage_or_a_change_on_the_way_is_found_and_the_old_file_stays(make_target, pfs, harm):
    target = make_target("--backing", pfs, "--device-speed", FAST)
    put(target, "/bb/file", noise(40 * MIB))
    (pfs / "file").write_text("old")
    target.rpc("bbtarget_set_device_speed", speed=SLOW)
    with start(target, "out", "/bb/file", pfs / "file") as staging:
        draft = wait_until(lambda: [each for each in drafts(pfs) if each.stat().st_size >= MIB], "a draft")[0]
        if harm == "copy":
            with open(draft, "r+b") as file:
                file.write(b"damage")
        else:
            target.run("echo more >>/bb/file")
        target.rpc("bbtarget_set_device_speed", speed=FAST)
        assert staging.wait(check=False).returncode == 1
    assert (
        staging.stderr
        == {
            "copy": f"bbstage: {pfs}/file: The copy does not have the source's checksum\n",
            "source": "bbstage: /bb/file: It changed while it was being copied\n",
        }[harm]
    )
    assert (pfs / "file").read_text() == "old" and os.listdir(pfs) == ["file"]


def test_a_full_disk_on_either_side_fails_by_name_and_leaves_no_short_file(make_store, make_target):
    store = make_store(size="32M")
    target = make_target("--backing", store.path, devices=["ram:64M"])
    put(target, "/bb/big", noise(40 * MIB))
    for part_size in ("64M", "4M"):
        failed = target.bbstage("--part-size", part_size, "out", "/bb/big", store.path / "big", check=False)
        assert failed.stderr == f"bbstage: {store.path}/big: No space left on device\n"
        assert failed.returncode == 1 and os.listdir(store.path) == []

    wait_until(lambda: store.target.status()["open_files"] == 0, "the drafts to go")
    put(store.target, "/bb/input", noise(24 * MIB))
    failed = target.bbstage("in", store.path / "input", "/bb/input", check=False)
    assert failed.stderr == "bbstage: /bb/input: No space left on device\n"
    assert target.run("ls -A /bb").stdout == "big\n"


def test_a_hung_backing_store_holds_up_only_its_own_copies(make_store, make_target):
    store = make_store()
    target = make_target("--backing", store.path)
    put(target, "/bb/file", noise(MIB))

    with store.hung(), start(target, "--job-id", "j", "out", "/bb/file", store.path / "a") as staging:
        wait_until(lambda: target.jobs().get("j", {}).get("ops", 0) > 6, "the task to be asked about")
        target.run("cp /bb/file /bb/other; cmp /bb/file /bb/other")
        assert staging.returncode is None
        staging.signal(signal.SIGINT)
        assert staging.wait(check=False).returncode == -signal.SIGINT
        target.stop()


@needs_root
def test_all_that_one_user_may_have_hanging_leaves_another_users_copies_alone(make_store, make_target, pfs):
    store = make_store()
    target = make_target("--backing", os.path.commonpath([store.path, pfs]))
    (pfs / "file").write_bytes(noise(3 * MIB))
    put(target, "/bb/file", noise(MIB))

    with store.hung(), contextlib.ExitStack() as hung:
        for index in range(20):
            hung.enter_context(start(target, "--job-id", "j", "out", "/bb/file", store.path / str(index)))
        wait_until(lambda: target.jobs().get("j", {}).get("ops", 0) > 200, "the tasks to be asked about")
        target.bbstage("in", pfs / "file", "/bb/other", user="nobody")
        target.bbstage("out", "/bb/other", pfs / "back", user="nobody")
        assert (pfs / "back").read_bytes() == noise(3 * MIB)
        target.stop()
