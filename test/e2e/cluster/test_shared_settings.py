"""A setting that is changed through one target is every target's."""

import itertools
import os
import signal

import pytest

from bbctl import rpc
from bbperf.process import wait_until

MIB = 1 << 20
JOB_FIELDS = ("user", "size", "owner_uid", "floor_bytes_per_sec", "cap_bytes_per_sec")


def settings(target):
    return {
        "policy": target.rpc("fairshare_get_policy")["policy"],
        "options": target.rpc("fairshare_get_options"),
        "limits": sorted(target.rpc("fairshare_get_limits"), key=str),
        "rules": target.rpc("fairshare_get_tbf_rules"),
        "jobs": {
            id: [job.get(key) for key in JOB_FIELDS] for id, job in target.jobs().items() if job["registered"]
        },
        "quotas": {each["uid"]: each["limit_bytes"] for each in target.rpc("bbtarget_get_quotas")},
    }


def test_every_kind_of_setting_reaches_all_also_those_that_were_down_or_cut_off(make_cluster):
    cluster = make_cluster(4)
    a, b, dead, stopped = cluster
    a.bbctl("set-job", "gone", "--size", "2")
    a.bbctl("set-job", "again", "--size", "3", "--owner-uid", "7")
    a.rpc("fairshare_set_tbf_rule", rule="start old jobid={x} rate=5")
    a.rpc("bbtarget_push_settings")
    assert sorted(settings(stopped)["jobs"]) == ["again", "gone"]

    dead.kill()
    stopped.process.signal(signal.SIGSTOP)
    wait_until(lambda: not any(each.members()["t3"]["up"] for each in (a, b)), "t3 to be missed")
    told = a.bbctl("policy", "user-then-size-fair").stderr.splitlines()
    assert [line.split(" (")[0] for line in told] == [f"bbctl: missed the target t{i}" for i in (2, 3)]
    assert settings(b)["policy"] == "user-then-size-fair"

    b.rpc("fairshare_delete_job", id="gone")
    b.rpc("fairshare_delete_job", id="again")
    b.rpc("fairshare_set_job", id="again", user='é/"x', cap_bytes_per_sec=MIB)
    b.rpc("fairshare_set_tbf_rule", rule="stop old")
    b.rpc("fairshare_set_tbf_rule", rule="start new uid={5} rate=7")
    a.rpc("fairshare_set_limit", level="account", name="physics", weight=2.5, floor_bytes_per_sec=MIB)
    a.rpc("fairshare_set_options", lambda_ms=50, pick="random")
    a.rpc("bbtarget_set_quota", uid=1234, limit_bytes=5 * MIB)
    wait_until(lambda: settings(a) == settings(b), "both to agree")
    expected = settings(a)
    assert expected["jobs"] == {"again": ['é/"x', 1, None, 0, MIB]}
    assert [rule["name"] for rule in expected["rules"]] == ["new", "default"]
    assert (expected["options"]["lambda_ms"], expected["quotas"]) == (50, {1234: 5 * MIB})

    dead.options += ["--policy", "fifo"]
    stopped.process.signal(signal.SIGCONT)
    dead.start()
    wait_until(lambda: all(settings(each) == expected for each in cluster), "all to catch up")


def test_changes_that_race_end_the_same_everywhere(make_cluster):
    cluster = make_cluster(3)
    for turn in range(60):
        cluster[turn % 3].rpc("fairshare_set_job", id="contested", size=turn + 1)
        cluster[turn % 3].rpc("fairshare_set_job", id=f"job{turn}")
    for each in cluster:
        each.rpc("bbtarget_push_settings")
    assert settings(cluster[0]) == settings(cluster[1]) == settings(cluster[2])
    assert len(settings(cluster[0])["jobs"]) == 61


def test_a_floor_is_checked_against_the_whole_cluster(make_cluster):
    cluster = make_cluster(3, "--device-speed", "100MiB/s")
    rates = [
        min(each["read_bytes_per_sec"], each["write_bytes_per_sec"]) for each in cluster[0].members().values()
    ]
    cluster.bbctl("set-job", "wide", "--floor", str(sum(rates) * 2 // 3))
    assert cluster[2].jobs()["wide"]["floor_bytes_per_sec"] == sum(rates) * 2 // 3
    with pytest.raises(rpc.RpcError, match="the floor cannot be met"):
        cluster[2].rpc("fairshare_set_job", id="more", floor_bytes_per_sec=sum(rates) * 2 // 3)


def test_quotas_are_set_through_any_target_and_hold_for_all_together(make_cluster):
    cluster = make_cluster(3)
    cluster.run("mkdir /bb/tree{0..11}")
    for target, i in zip(itertools.cycle(cluster), range(12)):
        target.bbctl("set-quota", f"/tree{i}", "64K")
        assert "quota" in cluster.run(f"head -c 128K /dev/zero >/bb/tree{i}/x", check=False).stderr
        target.bbctl("set-quota", f"/tree{i}", "0")
    for target in cluster:
        assert "not a top-level directory" in target.bbctl("set-quota", "/absent", "1M", check=False).stderr

    cluster.run("for tree in /bb/tree*; do head -c 512K /dev/zero >$tree/x; done")
    used = [sum(each["used_bytes"] for each in target.rpc("bbtarget_get_quotas")) for target in cluster]
    assert max(used) < 6 * MIB <= sum(used)
    cluster[1].bbctl("set-quota", str(os.geteuid()), str(6 * MIB))

    def all_refuse():
        script = "for tree in /bb/tree*; do echo more >$tree/y && exit 1; done; true"
        done = cluster.run(script, check=False)
        cluster.run("rm -f /bb/tree*/y")
        return done.returncode == 0

    wait_until(all_refuse, "the quota to hold everywhere")
