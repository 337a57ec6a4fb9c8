"""A drain is held up at each of its calls in turn, for a crash or for a change from outside."""

import re
import threading
import time

import pytest
from caches import append, contents, interpose, replace, status
from trees import MIB, noise

from bbperf.process import Process, wait_until

OLD, SHORT, LONG = b"old\n", noise(5000, 1), noise(MIB + 7, 2)
PRECIOUS = b"a result from outside\n"

# What is done through the cache to a directory that has `file` and `other`, and what that leaves.
CHANGES = {
    "append": (
        "dd if=$SHORT of=file bs=1M oflag=append conv=notrunc",
        {"file": OLD + SHORT, "other": b"other"},
    ),
    "overwrite": ("dd if=$LONG of=file bs=2M conv=notrunc", {"file": LONG, "other": b"other"}),
    "touch": ("touch -d 2001-02-03 file", {"file": OLD, "other": b"other"}),
    "remove": ("rm file", {"other": b"other"}),
    "rename": ("mv file new", {"new": OLD, "other": b"other"}),
    "rename over": ("mv other file", {"file": b"other"}),
    "create": (": >new", {"file": OLD, "other": b"other", "new": b""}),
    "symlink": ("ln -s file new", {"file": OLD, "other": b"other", "new": "file"}),
}


class Rig:
    """A target whose caches' calls can be held up, on a file system like ext4 or like Lustre."""

    def __init__(self, target, pfs, scratch, kind):
        self.target, self.pfs, self.scratch = target, pfs, scratch
        self.trap, self.sprung = scratch / "trap", scratch / "trap.sprung"
        interpose(target, f"INTERPOSE_TRAP={self.trap}", *["INTERPOSE_LUSTRE=1"] * (kind == "lustre"))
        (scratch / "SHORT").write_bytes(SHORT)
        (scratch / "LONG").write_bytes(LONG)

    def each_call(self, script):
        """Runs the script in a fresh directory for each call, and yields that while the call is held up."""
        names = [f"d{number}" for number in range(1, 30)]
        for name in names:
            (self.pfs / name).mkdir()
            (self.pfs / name / "file").write_bytes(OLD)
            (self.pfs / name / "other").write_bytes(b"other")
        for number, name in enumerate(names, 1):
            self.target.bbstage("cache", self.pfs / name, "/bb/c")
            self.target.run("cat /bb/c/*")
            self.trap.write_text(f"{number}\n")
            self.target.run(
                f"cd /bb/c; {script}", env={name: self.scratch / name for name in ("SHORT", "LONG")}
            )
            wait_until(lambda: self.sprung.exists() or status(self.target)["state"] == "drained", "the drain")
            if not self.sprung.exists():
                assert number > 1
                return
            yield self.pfs / name
            self.target.bbstage("uncache", "--discard", "/bb/c")
        pytest.fail("the drain never ends")


@pytest.fixture(params=["ext4", "lustre"])
def rig(request, on_file, pfs, scratch):
    return Rig(on_file("--backing", pfs, start=False), pfs, scratch, request.param)


@pytest.mark.parametrize("change", CHANGES)
def test_a_drain_that_is_killed_at_any_call_is_no_conflict(rig, change):
    script, expected = CHANGES[change]
    for directory in rig.each_call(script):
        rig.target.kill()
        rig.sprung.unlink()
        rig.target.restart()
        rig.target.bbstage("drain", "/bb/c")
        assert contents(directory) == expected


@pytest.mark.parametrize("change", ["append", "overwrite", "rename over"])
def test_a_drain_whose_call_ends_while_the_target_stops_goes_on_after_the_start(
    on_file, pfs, scratch, change
):
    rig = Rig(on_file("--backing", pfs, start=False), pfs, scratch, "ext4")
    script, expected = CHANGES[change]
    for directory in rig.each_call(script):
        release = threading.Timer(0.15, rig.sprung.unlink)  # while the stop still waits for the call
        release.start()
        rig.target.stop()
        release.join()
        rig.target.start()
        rig.target.bbstage("drain", "/bb/c")
        assert contents(directory) == expected


@pytest.mark.parametrize("write", [append, replace])
@pytest.mark.parametrize("change", CHANGES)
def test_what_is_written_outside_at_any_call_of_a_drain_is_kept(rig, change, write):
    script, expected = CHANGES[change]
    name = "new" if "new" in expected else "file"
    for directory in rig.each_call(script):
        write(directory / name, PRECIOUS)
        rig.sprung.unlink()
        drained = rig.target.bbstage("drain", "/bb/c", check=False)
        assert drained.returncode == 0 or "Conflict" in drained.stderr
        found = {key: data for key, data in contents(directory).items() if isinstance(data, bytes)}
        assert any(PRECIOUS in data for key, data in found.items() if not key.startswith(".")), found.keys()
        if drained.returncode != 0 and isinstance(expected.get(name), bytes):
            rig.target.run(f"cmp - /bb/c/{name}", input=expected[name])


@pytest.mark.parametrize("change", ["append", "overwrite", "remove", "rename over"])
def test_what_is_appended_outside_while_the_target_is_down_is_kept(rig, change):
    """It has the length of the cache's own append."""
    theirs = noise(len(SHORT), 3)
    for directory in rig.each_call(CHANGES[change][0]):
        rig.target.kill()
        rig.sprung.unlink()
        append(directory / "file", theirs)
        rig.target.restart()
        drained = rig.target.bbstage("drain", "/bb/c", check=False)
        assert drained.returncode == 0 or "Conflict" in drained.stderr
        assert any(theirs in data for name, data in contents(directory).items() if not name.startswith("."))


def test_a_rewrite_within_the_second_of_a_drain_is_seen(rig):
    rig.target.bbstage("cache", rig.pfs, "/bb/c")
    for name in map(str, range(3)):
        rig.target.run(f"echo mine >/bb/c/{name}")
        rig.target.bbstage("drain", "/bb/c")
        (rig.pfs / name).write_text("them\n")
        rig.target.run(f"rm /bb/c/{name}")
        assert "Conflict" in rig.target.bbstage("drain", "/bb/c", check=False).refusal
        rig.target.bbstage("refresh", "/bb/c")
        assert rig.target.run(f"cat /bb/c/{name}").stdout == "them\n"


def test_a_rewrite_within_the_second_of_a_listing_gives_no_mix(rig):
    rig.target.bbstage("cache", rig.pfs, "/bb/c")
    time.sleep(1 - time.time() % 1)
    (rig.pfs / "file").write_bytes(b"a" * 4 * MIB)
    assert rig.target.run("head -c 1 /bb/c/file").stdout == "a"
    (rig.pfs / "file").write_bytes(b"b" * 4 * MIB)
    assert "Stale file handle" in rig.target.run("tail -c 1 /bb/c/file", check=False).refusal


def test_a_discard_in_the_middle_of_a_drain_leaves_no_file_aside(rig):
    for directory in rig.each_call(CHANGES["overwrite"][0]):
        words = [rig.target.build.bbstage, "uncache", "--discard", "/bb/c"]
        with Process(words, env=rig.target.env()) as discarding:
            wait_until(lambda: status(rig.target)["state"] == "emptying", "the order")
            rig.target.run("touch /bb/durable")
            rig.target.kill()
            rig.sprung.unlink()
            rig.target.restart()
            discarding.wait()
        assert sorted(contents(directory)) == ["file", "other"]


@pytest.mark.parametrize("change", ["overwrite", "rename over"])
def test_a_drain_that_never_ends_leaves_the_file_in_sight(rig, change):
    """The store may be lost at any call."""
    for directory in rig.each_call(CHANGES[change][0]):
        names = list(contents(directory))
        rig.sprung.unlink()
        assert any(re.fullmatch(r"file(\.bbstage-aside-\w+)?", name) for name in names), names
        rig.target.bbstage("drain", "/bb/c")


def test_a_file_that_a_lost_store_has_left_aside_is_an_ordinary_one_to_the_next_cache(
    make_target, pfs, scratch
):
    rig = Rig(make_target("--backing", pfs, start=False), pfs, scratch, "ext4")
    (pfs / "file").write_bytes(OLD)
    rig.target.bbstage("cache", pfs, "/bb/c")
    rig.trap.write_text("2\n")
    rig.target.run(f"dd if={scratch}/LONG of=/bb/c/file bs=2M conv=notrunc")
    wait_until(rig.sprung.exists, "the drain")
    rig.target.kill()
    rig.sprung.unlink()
    rig.target.restart()
    rig.target.bbstage("cache", pfs, "/bb/c")
    rig.target.run("cd /bb/c; mv file.bbstage-aside-* file")
    rig.target.bbstage("uncache", "/bb/c")
    assert contents(pfs) == {"file": OLD}


def test_a_log_keeps_its_name_and_grows_only_by_its_own_bytes(make_target, pfs, scratch):
    """`tail -f` would never read again what it had found to be zeros."""
    rig = Rig(make_target("--backing", pfs, start=False), pfs, scratch, "ext4")
    (pfs / "log").write_bytes(OLD)
    rig.target.bbstage("cache", pfs, "/bb/c")
    rig.trap.write_text("1\n")
    rig.target.run("echo first >>/bb/c/log")
    wait_until(rig.sprung.exists, "the first drain")
    rig.target.run(f"dd if={scratch}/LONG of=/bb/c/log bs=4K count=64 oflag=append conv=notrunc")
    rig.trap.write_text("10\n")
    rig.sprung.unlink()
    wait_until(rig.sprung.exists, "the second drain")
    found, whole = contents(pfs), OLD + b"first\n" + LONG[: MIB // 4]
    rig.sprung.unlink()
    assert found.keys() == {"log"} and len(found["log"]) > 4096 and whole.startswith(found["log"])
    rig.target.bbstage("drain", "/bb/c")
    assert contents(pfs) == {"log": whole}


def test_a_file_system_with_fine_times_keeps_a_time_that_happens_to_be_whole(make_target, pfs):
    target = interpose(make_target("--backing", pfs, start=False), "INTERPOSE_WHOLE_CTIME=1")
    target.bbstage("cache", pfs, "/bb/c")
    for name in map(str, range(3)):
        now = int(target.run(f"now=$(date +%s); touch -d @$now /bb/c/{name}; echo $now").stdout)
        target.bbstage("drain", "/bb/c")
        found = (pfs / name).stat()
        assert found.st_mtime_ns == found.st_atime_ns == now * 10**9
