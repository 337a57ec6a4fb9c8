"""A lone target's store keeps what the operator has set."""

import os

import pytest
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

from bbctl.rpc import Error, RpcError
from bbperf.process import run, wait_until

JOBS_MAX = 32768


def test_every_setting_outlasts_a_crash_and_a_stop_but_not_a_format(on_file, build, scratch):
    target = on_file()
    defaults = settings(target)
    expected = set_one_of_each(target)
    assert list(rules(target).items()) == [("c", 10000), ("a", 5), ("b", 7), ("default", 500)]
    target.kill()
    assert settings(target.start()) == expected
    assert settings(target.restart()) == expected
    target.stop()
    assert "cannot" not in target.log
    run([build.bbctl, "fsck", scratch / "device"])
    target.options.append("--format")
    assert settings(target.start()) == defaults


def test_the_first_client_after_a_crash_meets_the_settings(on_file):
    target = on_file()
    call_in_bulk(target, "fairshare_set_job", ({"id": str(i)} for i in range(2000)))
    target.rpc("fairshare_set_job", id="theirs", owner_uid=os.geteuid() + 1)
    target.kill()
    with target.popen("echo >/bb/x", env=target.env(job_id="theirs")) as waiting:
        target.start()
        assert "belongs to uid" in waiting.wait(check=False).refusal


def test_a_change_that_comes_while_it_starts_is_laid_over_what_was_kept(on_file):
    target = on_file("--device-speed", "8MiB/s")
    target.rpc("fairshare_set_job", id="a", size=4)
    target.spawn()

    def answers():
        try:
            return target.rpc("fairshare_set_job", id="a", priority=2)
        except Error:
            return False

    wait_until(answers, "the call to be taken")
    target.kill()
    job = registered(target.start())["a"]
    assert (job["size"], job["priority"]) == (4, 2)


def test_rules_keep_their_order_when_many_go_into_one_place(on_file):
    target = on_file()
    for name in ("last", "first"):
        target.rpc("fairshare_set_tbf_rule", rule=f"start {name} uid={{1}}")
    names = [f"r{i}" for i in range(40, 0, -1)]
    for name in names:
        target.rpc("fairshare_set_tbf_rule", rule=f"start {name} uid={{1}} rank=last")
    assert list(rules(target.restart())) == ["first", *names, "last", "default"]


def test_the_policy_flag_wins_at_every_start_that_has_it(on_file):
    target = on_file("--policy", "fifo")
    target.bbctl("policy", "user-fair")
    assert policy(target.restart()) == "fifo"

    target.options[-1] = "job-fair"
    assert policy(target.restart()) == "job-fair"
    assert "overrule" not in target.log
    target.bbctl("policy", "gift")
    del target.options[-2:]
    assert policy(target.restart()) == "gift"
    target.options += ["--policy", "job-fair"]
    assert policy(target.restart()) == "job-fair"


def test_what_only_a_flag_or_a_file_has_set_goes_with_it(on_file, scratch):
    config = config_file(scratch / "config", ("set_job", {"id": "a"}), ("set_policy", {"policy": "gift"}))
    target = on_file("--json", config, "--policy", "fifo")
    assert (policy(target), list(registered(target))) == ("fifo", ["a"])
    del target.options[-4:]
    assert (policy(target.restart()), registered(target)) == ("size-fair", {})


def test_an_edit_of_the_file_changes_only_the_fields_that_were_edited(on_file, scratch):
    def start_with(**jobs):
        config_file(scratch / "config", *(("set_job", {"id": id, **job}) for id, job in jobs.items()))
        found = registered(target.restart()).items()
        return {id: (job["size"], job["priority"], job["cap_bytes_per_sec"]) for id, job in found}

    target = on_file("--json", scratch / "config", start=False)
    jobs = {"a": {"size": 2, "priority": 2, "cap_bytes_per_sec": MIB}, "b": {"size": 2}, "c": {"size": 2}}
    start_with(**jobs)
    target.rpc("fairshare_set_job", id="a", size=3, priority=3, cap_bytes_per_sec=3 * MIB)
    target.rpc("fairshare_delete_job", id="b")
    target.rpc("fairshare_set_job", id="c", priority=3)
    assert start_with(**jobs) == {"a": (3, 3, 3 * MIB), "c": (2, 3, 0)}
    assert target.log.count("job/a: ") == 3 and "job/b was deleted by RPC" in target.log
    assert "job/c" not in target.log
    edited = {"a": {"size": 4, "priority": 2}, "b": {"size": 2, "priority": 4}}
    assert start_with(**edited) == start_with(**edited) == {"a": (4, 3, 0), "b": (2, 4, 0)}


def test_a_saved_configuration_can_be_given_to_the_target_that_has_kept_it(on_file, scratch):
    target = on_file()
    expected = set_one_of_each(target)
    calls = [
        call for call in target.rpc("framework_get_config", name="bdev") if "fairshare" in call["method"]
    ]
    target.save_config(scratch / "config")
    target.bbctl("tbf", "change a rate=99 rank=c")
    target.restart()
    for call in calls:
        target.rpc(call["method"], **call["params"])
    assert settings(target) == expected
    with pytest.raises(RpcError, match="exists already"):
        target.rpc("fairshare_set_tbf_rule", rule="start b uid={6} rate=7 rank=default realtime=0")
    target.options += ["--json", scratch / "config"]
    assert settings(target.restart()) == expected


def test_a_full_store_says_what_it_cannot_keep_and_keeps_it_once_it_has_room(make_target, scratch):
    target = make_target("--size", "16M", devices=[scratch / "device"])
    target.rpc("fairshare_set_job", id="old")
    fill_metadata(target)
    target.rpc("fairshare_delete_job", id="old")
    refused = target.bbctl("set-job", "new", "--user", "u" * 127, "--group", "g" * 127, check=False)
    assert refused.returncode == 1
    assert "in force, but the store cannot keep it: No space" in refused.stderr
    assert list(registered(target)) == ["new"]

    target.run("rm /bb/0*0")
    wait_until(lambda: "has kept all the settings" in target.log, "another try")
    target.run("echo >/bb/synced")
    target.kill()
    assert list(registered(target.start())) == ["new"]


def test_floors_that_a_slower_device_cannot_meet_are_kept_and_logged(on_file):
    target = on_file("--device-speed", "400MiB/s")
    target.rpc("fairshare_set_job", id="a", floor_bytes_per_sec=40 * MIB)
    target.options[-1] = "20MiB/s"
    assert registered(target.restart())["a"]["floor_bytes_per_sec"] == 40 * MIB
    assert "the floors cannot be met" in target.log


def test_jobs_that_come_and_go_leave_nothing_in_the_store(make_target):
    target = make_target(devices=["ram:16M"])

    def room():
        return int(target.run(["stat", "-fc", "%d", "/bb"]).stdout)

    def churn(ids):
        call_in_bulk(target, "fairshare_set_job", ({"id": str(id), "size": 4} for id in ids))
        with_jobs = room()
        call_in_bulk(target, "fairshare_delete_job", ({"id": str(id)} for id in ids))
        return with_jobs, room()

    with_jobs, without = churn(range(1000))
    assert with_jobs < without == churn(range(1000, 2000))[1]


def test_as_many_jobs_as_a_target_lists_are_kept(make_target, scratch):
    target = make_target("--size", "512M", devices=[scratch / "device"])
    labels = {"user": "someone", "group": "physics", "account": "project-17", "owner_uid": 2001}
    jobs = ({"id": str(10**7 + i), "size": i + 1, **labels} for i in range(JOBS_MAX))
    call_in_bulk(target, "fairshare_set_job", jobs)
    target.kill()
    kept = [call.get("params", {}) for call in target.start().rpc("framework_get_config", name="bdev")]
    assert sorted(job["size"] for job in kept if labels.items() <= job.items()) == [*range(1, JOBS_MAX + 1)]


def test_an_eviction_and_its_end_outlast_a_crash(on_file):
    target = on_file()
    for job in ("pardoned", "rogue"):
        target.bbctl("evict", job, "--for", "1h")
    target.bbctl("evict", "pardoned", "--for", 0)
    target.kill()
    target.start().run("echo >/bb/x", env=target.env(job_id="pardoned"))
    refused = target.run("echo >/bb/x", env=target.env(job_id="rogue"), check=False)
    assert "an operator has evicted job 'rogue', for 3" in refused.refusal
