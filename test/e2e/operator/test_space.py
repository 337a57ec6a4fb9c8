"""bbctl df, du, purge, mkdir and remove."""

import os
import pwd
import signal
import time
from argparse import ArgumentTypeError

import pytest
from operating import MIB, ask, needs_root, rows

from bbctl.units import parse_duration
from bbperf.process import Process, wait_until


def listing(target):
    return sorted(target.run("cd /bb; find . -mindepth 1 -printf '%P\\n'").stdout.split())


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("90s", 90),
        ("30min", 1800),
        ("1.5H", 5400),
        ("7 days", 604800),
        ("2w", 1209600),
        ("5 secs", 5),
    ],
)
def test_a_time_has_a_unit(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["7", "", "d", "-1d", "3m", "5ms", "1y", "1d2h"])
def test_a_time_that_could_be_misread_is_refused(text):
    with pytest.raises(ArgumentTypeError, match="is not a time"):
        parse_duration(text)


def test_df_follows_what_is_written(target):
    before = ask(target, "df")
    target.run("head -c 64M /dev/zero >/bb/x")
    assert before["free_bytes"] - ask(target, "df")["free_bytes"] == 64 * MIB
    (row,) = rows(target.bbctl("df").stdout)
    assert row["USED"] == "64 MiB" and row["FILES"] == "2"


@needs_root
def test_du_counts_by_user_and_directory_with_links_once_and_holes_never(target):
    target.run("mkdir -p /bb/a/deep; head -c 2M /dev/zero >/bb/a/deep/x; ln /bb/a/deep/x /bb/a/y")
    target.run("mkdir -m 700 /bb/b; head -c 1M /dev/zero >/bb/b/x; truncate -s 1G /bb/b/x", user="nobody")
    target.run("ln -s a /bb/link; head -c 4K /dev/zero >/bb/loose")
    users, directories = map(rows, target.bbctl("du").stdout.split("\n\n"))
    assert [(row["USER"], row["FILES"]) for row in users] == [("root", "3"), ("nobody", "1"), ("total", "4")]
    assert directories == [
        {"DIRECTORY": "/a", "OWNER": "root", "USED": "2 MiB", "FILES": "1"},
        {"DIRECTORY": "/b", "OWNER": "nobody", "USED": "1 MiB", "FILES": "1"},
    ]
    assert [row["path"] for row in ask(target, "du", "/a/")["directories"]] == ["/a/deep"]


def test_purge_takes_only_the_old_and_a_dry_run_only_names_them(target):
    target.run("""
        cd /bb; mkdir -p top/gone/too top/mixed kept other
        touch top/gone/too/old top/mixed/{old,new} kept/old other/{old,new}; ln -s ../other top/link
        touch -h -d '9 days ago' top/gone/too/old top/mixed/old {kept,other}/old
        touch -h -d '9 days ago' top/{link,gone/too,gone,mixed} other
    """)
    everything = listing(target)
    assert ask(target, "purge", "--older-than", "7d")["files"] == []  # as if copied in with their times
    words = ["purge", "--older-than", "7d", "--by", "mtime", "--keep", "/k*"]
    *named, total = target.bbctl(*words, "/top", "--dry-run").stdout.splitlines()
    assert sorted(named) == ["/top/gone/too/old", "/top/link", "/top/mixed/old"]
    assert total == "would remove 3 files (0 B) and 2 directories"
    assert ask(target, *words, "--user", 54321)["files"] == []
    assert listing(target) == everything
    assert target.bbctl(*words).stdout == "removed 4 files (0 B) and 2 directories\n"
    assert listing(target) == ["kept", "kept/old", "other", "other/new", "top", "top/mixed", "top/mixed/new"]


def test_purge_never_takes_what_a_keep_was_meant_to_spare(target):
    target.run("cd /bb; mkdir -p a/in 'b[1]'; ln -s a link; touch -d '9 days ago' a/in/old b*/ 'b[1]/old'")
    words = ["purge", "--older-than", "7d", "--by", "mtime", "--keep"]
    for rest, cause in (
        (["/a", "--keep", "/b"], "only once"),
        (["a", "--allow-unmatched"], '"a" can match no path'),
        *(
            ([slip], "matches no path")
            for slip in ("/bb/a", "/bb/*", "/A", "//a", "/a/./in", "/link/in", "*.h5")
        ),
    ):
        refused = target.bbctl(*words, *rest, check=False)
        assert refused.returncode != 0 and cause in refused.stderr
    assert ask(target, *words, "/")["files"] == []
    for spelling in ("//a", "/./a/", "/a/in/..", "/link/in", "/link/in/old"):
        assert ask(target, *words, "/a/in", spelling)["files"] == []
    target.run("ln /bb/a/in/old /bb/twin")
    assert ask(target, *words, "/a/in", "/link/in/old")["files"] == []
    target.run("rm /bb/twin")
    assert ask(target, *words, "*/old")["files"] == []
    assert ask(target, *words, "/b[1]", "--dry-run")["files"] == ["/a/in/old"]
    assert ask(target, *words, "/c*", "--allow-unmatched", "--dry-run")["files_count"] == 2
    assert ask(target, *words, "/a/", "/.")["files"] == ["/b[1]/old"]
    assert listing(target) == ["a", "a/in", "a/in/old", "b[1]", "link"]


def test_purge_spares_a_file_that_is_written_between_its_look_and_its_removal(target):
    target.run("mkdir /bb/d; touch -d '9 days ago' /bb/d/f")
    target.bbctl("set-job", "bbtarget-operator", "--cap-iops", 4)
    words = ["purge", "/d", "--older-than", "7d", "--by", "mtime"]

    def served():
        return target.jobs()["bbtarget-operator"]["ops"]

    ask(target, *words, "--dry-run")
    looks = served()
    with Process([target.build.bbctl, "-s", target.socket, *words]) as purge:
        # All that a dry run asks, but for the two requests that end the directory.
        wait_until(lambda: served() >= 2 * looks - 2, "it to have looked")
        target.run("echo fresh >/bb/d/f")
        purge.wait()
    assert target.run("cat /bb/d/f").stdout == "fresh\n"


def test_a_path_that_has_the_mounts_prefix_or_is_not_there_is_an_error(target):
    target.run("mkdir /bb/a")
    for words in (
        ["du", "/bb/a"],
        ["purge", "/bb/a", "--older-than", 0],
        ["remove", "/bb/a"],
        ["remove", "/b"],
        ["mkdir", "/bb/b", "--owner", os.geteuid()],
        ["set-quota", "/bb/a", "1M"],
    ):
        refused = target.bbctl(*words, check=False)
        assert refused.returncode == 1 and "/project for /bb/project" in refused.stderr, words
    refused = target.bbctl("create-bdev", "disk", "--path", "/bb/a/disk", "--size", "1M", check=False)
    assert "without the mount" in refused.stderr and listing(target) == ["a"]


def test_purge_frees_the_space_and_names_what_it_cannot_take(target):
    target.rpc("bdev_bbfs_create", name="disk", path="/disk.img", size_bytes=MIB, job="host")
    free = target.status()["free_bytes"]
    target.run("mkdir /bb/d; for i in $(seq 1200); do echo x >/bb/d/$i; done")
    written = int(time.time())
    wait_until(lambda: int(time.time()) > written, "the next second")
    assert target.bbctl("purge", "--older-than", 0, "/d", "--dry-run").stdout.splitlines()[-2] == "200 more"
    purge = target.bbctl("purge", "--older-than", 0, check=False)
    assert purge.returncode == 1 and "failed: /disk.img: Device or resource busy" in purge.stdout
    assert listing(target) == ["d", "disk.img"]
    wait_until(lambda: target.status()["free_bytes"] == free, "the space to return")


def test_a_directory_is_made_for_its_owner_and_removed_whole(target, ordinary_user):
    for _ in range(2):
        target.bbctl("mkdir", "/p", "--owner", ordinary_user, "--quota", "1M", "--mode", 750)
    assert target.run("stat -c '%U %a' /bb/p").stdout == f"{ordinary_user} 750\n"
    assert "quota" in target.run("head -c 2M /dev/zero >/bb/p/x", user=ordinary_user, check=False).refusal
    # Deeper than any path can be.
    deep = "import os\nos.chdir('/bb/p')\nfor _ in range(30):\n os.mkdir('n' * 200)\n os.chdir('n' * 200)"
    target.run(["/usr/bin/python3", "-c", deep], user=ordinary_user)
    target.run("mkdir /bb/q; touch /bb/q/x; ln -s ../q /bb/p/link; ln -s q /bb/link")
    uid = pwd.getpwnam(ordinary_user).pw_uid
    for words, cause in (
        (["mkdir", "/p", "--owner", 54321, "--gid", 1], f"belongs to uid {uid}"),
        (["mkdir", "/link/", "--owner", os.geteuid()], "cannot make /link"),
        (["remove", "/p", "--owner", 54321], f"belongs to uid {uid}"),
        *((["remove", path], "not a top-level directory") for path in ("/", "//", "/.", "/..", "/p/..", "p")),
    ):
        assert cause in target.bbctl(*words, check=False).refusal
    assert target.bbctl("remove", "/p").stdout.endswith("and 31 directories\n")
    target.bbctl("remove", "/link/")
    assert listing(target) == ["q", "q/x"]
    target.bbctl("set-root-mode", 755)
    assert "denied" in target.run("mkdir /bb/mine", user=ordinary_user, check=False).refusal


def test_a_walk_goes_2048_directories_deep_and_names_what_it_leaves(target):
    level = "os.mkdir('d'); os.chdir('d'); open('f', 'w').close()"
    target.run(["/usr/bin/python3", "-c", f"import os\nos.chdir('/bb')\nfor _ in range(2050): {level}"])
    usage = target.rpc("bbtarget_get_usage")
    assert (usage["files"], usage["failures_count"]) == (2047, 1)
    assert usage["failures"][0].endswith("File name too long")


def test_a_target_stops_cleanly_in_the_middle_of_a_walk(target):
    target.run("mkdir /bb/d; touch /bb/d/{1..300}")
    target.rpc("fairshare_set_job", id="bbtarget-operator", cap_ios_per_sec=5)
    with target.popen([target.build.bbctl, "-s", target.socket, "du"]) as du:
        wait_until(lambda: target.jobs()["bbtarget-operator"]["ops"], "the walk to begin")
        target.stop()
        assert "stopping" in du.wait(check=False).refusal


@pytest.mark.parametrize("words", [["remove", "/d"], ["purge", "--older-than", "1d", "--by", "mtime"]])
def test_ctrl_c_stops_a_removal(target, words):
    target.run("mkdir /bb/d; touch -d '9 days ago' /bb/d/{1..1000}")
    target.rpc("fairshare_set_job", id="bbtarget-operator", cap_ios_per_sec=10)
    with Process([target.build.bbctl, "-s", target.socket, *words]) as removal:
        wait_until(lambda: target.jobs()["bbtarget-operator"]["ops"], "the walk to begin")
        removal.signal(signal.SIGINT)
        assert removal.wait(check=False).returncode == 1 and "and stopped" in removal.stderr
    target.rpc("fairshare_set_job", id="bbtarget-operator", cap_ios_per_sec=0)
    wait_until(lambda: not target.jobs()["bbtarget-operator"]["active"], "the walk to end")
    assert len(listing(target)) > 500


def test_mkdir_corrects_the_mode_and_group_of_a_directory_that_is_there(target):
    for more in (["--mode", 777], ["--mode", 750, "--gid", 50], []):
        target.bbctl("mkdir", "/p", "--owner", os.geteuid(), *more)
    assert target.run("stat -c '%a %g' /bb/p").stdout == "750 50\n"


def test_an_io_node_lets_nobody_purge_its_backing_file_system_but_can_be_watched(make_target, scratch):
    (scratch / "d").mkdir()
    (scratch / "d/x").touch()
    os.utime(scratch / "d/x", (0, 0))
    node = make_target("--backing", scratch, devices=[])
    for words in (["purge", "--older-than", "1d", "--by", "mtime"], ["remove", "/d"]):
        assert "no store" in node.bbctl(*words, check=False).refusal
    assert node.run("ls /bb/d").stdout == "x\n"
    assert "TARGET" in node.bbctl("top", "--interval", 0.1).stdout
    assert "bbtarget_job_operations_total{" in node.bbctl("exporter", "--once").stdout
