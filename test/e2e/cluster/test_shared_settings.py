"""A setting that is changed through one target is every target's."""

import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from drives import Drive, bdev_config
from every_setting import (
    MIB,
    call_in_bulk,
    config_file,
    fill_metadata,
    policy,
    registered,
    rules,
    set_one_of_each,
    settings,
)

from bbctl import rpc
from bbperf.process import wait_until


@pytest.fixture
def on_files(make_cluster, tmp_path):
    """As make_cluster, with stores that outlive a restart."""
    return lambda count, *options, size="32M", **how: make_cluster(
        count, "--size", size, *options, devices=lambda name: [tmp_path / name], **how
    )


def agree(*targets):
    """Their settings, once all have the same."""
    wait_until(lambda: all(settings(each) == settings(targets[0]) for each in targets), "them to agree")
    return settings(targets[0])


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
    expected = agree(a, b)
    assert list(expected["jobs"]) == ["again"]
    again = [expected["jobs"]["again"].get(key) for key in ("user", "size", "owner_uid", "cap_bytes_per_sec")]
    assert again == ['é/"x', 1, None, MIB]
    assert [rule["name"] for rule in expected["rules"]] == ["new", "default"]
    assert (expected["options"]["lambda_ms"], expected["quotas"]) == (50, {"1234": 5 * MIB})

    dead.options += ["--policy", "fifo"]
    stopped.process.signal(signal.SIGCONT)
    dead.start()
    wait_until(lambda: all(settings(each) == expected for each in cluster), "all to catch up")


def test_each_store_has_every_setting_once_bbctl_has_returned(on_files):
    cluster = on_files(3)
    expected = set_one_of_each(cluster[1])
    for each in cluster:
        each.kill()
    for each in reversed(cluster.targets):
        assert settings(each.start()) == expected
        each.stop()
    assert agree(*cluster.start()) == expected


def test_changes_on_two_sides_of_a_split_merge_by_field_and_by_rule(on_files):
    cluster = on_files(2)
    a, b = cluster
    a.rpc("fairshare_set_job", id="j", user="alice", size=2)
    a.rpc("fairshare_set_job", id="again", user="alice", size=2)
    for name in ("kept", "stopped"):
        a.bbctl("tbf", f"start {name} uid={{1}} rate=1")

    b.stop()
    a.rpc("fairshare_set_options", pool_unregistered=True, lambda_ms=20)
    a.rpc("fairshare_set_job", id="j", size=4, floor_bytes_per_sec=2 * MIB)
    a.rpc("fairshare_delete_job", id="again")
    a.rpc("fairshare_set_job", id="again", priority=5)
    a.rpc("fairshare_set_limit", level="user", name="alice", cap_bytes_per_sec=MIB)
    for rule in ("start from_a uid={2} rate=2", "change kept rate=3", "stop stopped"):
        a.rpc("fairshare_set_tbf_rule", rule=rule)
    a.kill()
    b.start().rpc("fairshare_set_options", lambda_ms=50)
    b.rpc("fairshare_set_job", id="j", priority=3, cap_bytes_per_sec=MIB)
    b.rpc("fairshare_set_limit", level="user", name="alice", weight=3)
    for rule in (
        "start from_b uid={3} rate=4 rank=default",
        "change kept rank=stopped",
        "change stopped rate=9",
    ):
        b.rpc("fairshare_set_tbf_rule", rule=rule)

    merged = agree(*cluster.start())
    assert (merged["options"]["pool_unregistered"], merged["options"]["lambda_ms"]) == (True, 50)
    fields = ("user", "size", "priority", "floor_bytes_per_sec", "cap_bytes_per_sec")
    assert {id: [job[key] for key in fields] for id, job in merged["jobs"].items()} == {
        "j": ["alice", 4, 3, MIB, MIB],
        "again": ["", 1, 5, 0, 0],
    }
    assert [(each["weight"], each["cap_bytes_per_sec"]) for each in merged["limits"]] == [(3, MIB)]
    assert list(rules(b).items()) == [("from_a", 2), ("kept", 3), ("from_b", 4), ("default", 10000)]


def test_a_target_that_was_off_until_deletions_were_forgotten_brings_nothing_back(on_files):
    cluster = on_files(3)
    a, b, away = cluster
    away.bbctl("tbf", "start gone uid={1}")
    b.bbctl("set-job", "gone", "--size", 2)
    b.bbctl("set-job", "again", "--size", 2)
    for each in (a, b):
        each.stop()
    away.rpc("fairshare_set_job", id="unheard")
    away.stop()

    for each in (a, b):
        each.start()
    a.bbctl("tbf", "stop gone")
    a.bbctl("delete-job", "gone")
    a.bbctl("delete-job", "again")
    # A store does not keep deletions, so this does to them what a day would.
    for each in (a, b):
        each.stop()
    a.start().rpc("fairshare_set_job", id="again", priority=2)

    merged = agree(*cluster.start())
    assert {id: job["size"] for id, job in merged["jobs"].items()} == {"again": 1, "unheard": 1}
    for each in cluster:
        each.stop()
    assert settings(away.start()) == merged
    assert list(rules(away)) == ["default"]


def test_flags_are_a_targets_own_and_what_was_set_in_the_cluster_overrules_them(on_files, tmp_path):
    jobs = [("set_job", {"id": id, "size": 2}) for id in ("changed", "deleted")]
    cluster = on_files(1, start=False)
    own = cluster.add("--json", config_file(tmp_path / "config", *jobs), "--policy", "fifo")
    assert [policy(each) for each in cluster.start()] == ["size-fair", "fifo"]
    own.options[-1] = "gift"
    assert policy(own.restart()) == "gift"

    cluster.bbctl("policy", "job-fair")
    for id in ("changed", "deleted"):
        cluster.bbctl("set-job", id, "--priority", 3)
    cluster.bbctl("delete-job", "deleted")
    for each in cluster:
        each.stop()
    own.options[-1] = "tbf"
    assert policy(own.start()) == "job-fair"
    assert {id: (job["size"], job["priority"]) for id, job in registered(own).items()} == {"changed": (2, 3)}


def test_a_target_says_that_its_flag_is_overruled_also_if_it_hears_so_after_its_start(make_cluster):
    cluster = make_cluster(2, "--policy", "fifo")
    cluster.bbctl("policy", "job-fair")
    late = cluster[1].restart()
    wait_until(lambda: 'overrules "policy":"fifo" from --policy' in late.log, "it to say so")


def test_a_saved_configuration_brings_a_member_back_as_it_was_and_is_not_overruled(on_files, tmp_path):
    (target,) = on_files(1)
    expected = set_one_of_each(target)
    target.options += ["--json", target.save_config(tmp_path / "config")]
    assert settings(target.restart()) == expected
    assert "overrules" not in target.log


def test_a_kept_cap_on_the_stores_own_device_does_not_hold_up_the_start(make_cluster, scratch):
    drive = Drive(scratch)
    capped = ("bdev_fairshare_create", {"name": "capped", "base_bdev_name": drive.name, "job": "store"})
    cluster = make_cluster(1, start=False)
    config = bdev_config(scratch / "config", *drive.calls, capped)
    own = cluster.add("--json", config, devices=["bdev:capped"])
    cluster.start()
    cluster.rpc("fairshare_set_job", id="store", cap_bytes_per_sec=1)
    wait_until(lambda: "store" in registered(own), "the cap to arrive")
    own.stop()
    # It has these to write as it joins.
    call_in_bulk(cluster[0], "fairshare_set_job", ({"id": str(i)} for i in range(2000)))
    own.start(30).rpc("fairshare_set_job", id="store", cap_bytes_per_sec=0)
    assert own.status()["health"] == "ok"


def test_a_lone_targets_settings_become_the_clusters_only_if_it_is_the_founder(
    on_files, make_target, tmp_path
):
    def alone(name):
        return make_target("--size", "32M", "--policy", "gift", devices=[tmp_path / name])

    founder, other = alone("t0"), alone("t1")
    expected = set_one_of_each(founder)
    other.rpc("fairshare_set_policy", policy="fifo")
    other.rpc("fairshare_set_job", id="stray")
    founder.stop()
    other.stop()
    cluster = on_files(2)
    assert agree(*cluster) == expected
    for each in cluster:
        each.stop()
    assert settings(cluster[1].start()) == expected


def test_a_full_store_is_named_and_deletes_nothing_that_it_could_not_keep(on_files):
    cluster = on_files(2, size="16M")
    full, other = cluster
    other.bbctl("set-job", "first")
    fill_metadata(full)
    told = other.bbctl("set-job", "second", "--user", "u" * 127, "--group", "g" * 127).stderr
    assert "missed the target t0 (its store cannot keep settings: No space" in told
    full.rpc("fairshare_set_job", id="third", user="u" * 127, group="g" * 127)
    other.kill()
    with pytest.raises(rpc.RpcError, match="no target has kept it; t0 says: its store cannot keep"):
        full.rpc("fairshare_set_job", id="lost", user="u" * 127, group="g" * 127)
    full.restart()
    assert sorted(agree(*cluster.start())["jobs"]) == ["first", "second", "third"]

    for uid in range(1000, 1008):
        other.bbctl("set-quota", uid, "1M")
    assert len(settings(full)["quotas"]) < 8
    full.run("rm /bb/0*0")
    assert len(agree(*cluster)["quotas"]) == 8


def test_changes_that_race_end_the_same_everywhere(make_cluster):
    cluster = make_cluster(3)
    for turn in range(60):
        cluster[turn % 3].rpc("fairshare_set_job", id="contested", size=turn + 1)
        cluster[turn % 3].rpc("fairshare_set_job", id=f"job{turn}")
        cluster[turn % 3].rpc("fairshare_set_tbf_rule", rule=f"start r{turn} uid={{1}}")
    for each in cluster:
        each.rpc("bbtarget_push_settings")
    assert settings(cluster[0]) == settings(cluster[1]) == settings(cluster[2])
    assert len(registered(cluster[0])) == len(rules(cluster[0])) == 61


def test_fields_that_are_set_at_once_through_two_targets_all_stay(make_cluster):
    cluster = make_cluster(2)
    with ThreadPoolExecutor() as pool:
        for done in [
            pool.submit(
                call_in_bulk, target, "fairshare_set_job", [{"id": str(i), key: 2} for i in range(500)]
            )
            for target, key in zip(cluster, ("size", "priority"), strict=True)
        ]:
            done.result()
    jobs = agree(*cluster)["jobs"]
    assert [(job["size"], job["priority"]) for job in jobs.values()] == [(2, 2)] * 500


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
        assert "quota" in cluster.run(f"head -c 128K /dev/zero >/bb/tree{i}/x", check=False).refusal
        target.bbctl("set-quota", f"/tree{i}", "0")
    for target in cluster:
        assert "not a top-level directory" in target.bbctl("set-quota", "/absent", "1M", check=False).refusal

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
