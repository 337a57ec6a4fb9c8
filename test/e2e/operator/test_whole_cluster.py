"""The operator's commands on three targets, from any one of them."""

import signal

import pytest
from operating import MIB, ask, cause_comes_to_be, rows, writer, writing

from bbperf.process import run, wait_until

NAMES = ["t0", "t1", "t2"]


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(3, "--device-speed", "100MiB/s")


def test_a_command_goes_to_one_target_or_to_all_and_names_the_one_that_is_missed(cluster):
    cluster.bbctl("--all", "set-reactor", "--batch", 7)
    cluster.bbctl("set-reactor", "--batch", 9, "--target", "t2")
    batches = {name: reactors[0]["batch"] for name, reactors in ask(cluster[1], "--all", "reactors").items()}
    assert batches == {"t0": 7, "t1": 7, "t2": 9}
    assert [row["TARGET"] for row in rows(cluster.bbctl("df").stdout)] == [*NAMES, "total"]
    assert [target["name"] for target in ask(cluster, "df", "-t", "t1")["targets"]] == ["t1"]
    assert cluster.bbctl("-t", "t1", "purge", "--older-than", "1d", check=False).returncode == 2
    cluster.bbctl("--all", "tbf", "start", "slow", "jobid={x}", "rate=100")
    assert "t9" in cluster.bbctl("-t", "t9", "status", check=False).refusal
    assert "all 3 targets answer" in cluster.bbctl("doctor", check=False).stdout

    cluster[2].kill()
    for words in (["df"], ["--all", "status"], ["shares", "--interval", 0.1]):
        ran = cluster.bbctl(*words, check=False)
        assert ran.returncode == 1 and ran.stdout and ran.stderr.startswith("bbctl: t2: ")
    assert "t2 down" in " ".join(cluster.bbctl("top", "--interval", 0.1).stdout.split())
    doctor = cluster.bbctl("doctor", check=False)
    assert doctor.returncode == 1 and "start bbtarget on t2" in doctor.stdout


def test_space_and_a_runs_summary_count_every_targets_stripes(cluster):
    free = ask(cluster, "df")["free_bytes"]
    script = "for d in a b c d; do mkdir /bb/$d; head -c 6M /dev/zero >/bb/$d/x; done"
    ran = run(
        [cluster.build.bbrun, "--summary", "sh", "-c", script], env=cluster.env(job_id="j", stripe_count=3)
    )
    assert all(each.jobs()["j"]["write_bytes"] for each in cluster)
    assert "wrote 24 MiB" in ran.stderr
    usage = ask(cluster[1], "du")
    assert {row["path"]: row["used_bytes"] for row in usage["directories"]} == {
        f"/{d}": 6 * MIB for d in "abcd"
    }
    cluster[2].bbctl("remove", "/a")
    cluster.run("touch -d yesterday /bb/*/x")
    assert ask(cluster[2], "purge", "--older-than", "1h", "--by", "mtime")["freed_bytes"] == 18 * MIB
    wait_until(lambda: ask(cluster, "df")["free_bytes"] == free, "the space to return")
    assert cluster.run("cd /bb; find . -mindepth 1 | sort").stdout.split() == ["./b", "./c", "./d"]


def test_why_names_a_slow_target_and_eviction_covers_them_all(cluster):
    cluster.bbctl("-t", "t1", "set-device-speed", "5MiB/s")
    with writing(cluster, writer("j", bb_stripe_count=3, size="12m", bs="1m", depth=8)) as fio:
        assert "a slow target: t1 writes" in cause_comes_to_be(cluster[2], "j", "target", "slow")
        frame = ask(cluster, "top", "--interval", 0.1)
        assert [job["due"] for job in frame["jobs"] if job["id"] == "j"] == [1]
        fio.signal(signal.SIGSTOP)
        cluster.bbctl("evict", "j")
        wait_until(lambda: not any(each.jobs()["j"]["active"] for each in cluster), "its sessions to end")
        fio.signal(signal.SIGCONT)
        assert fio.wait(check=False).returncode != 0
