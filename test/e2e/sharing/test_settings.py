"""The fairshare_* RPC methods of a real target."""

import json
import os

import pytest
from every_setting import call_in_bulk, config_file

from bbctl.rpc import RpcError
from bbperf.process import wait_until

GETTERS = ("options", "policy", "limits", "tbf_rules")


def settings(target):
    jobs = {name: {**job, "clock_us": 0} for name, job in target.jobs().items()}
    fixed = target.rpc("fairshare_get_costs")["fixed"]
    return [jobs, fixed, *(target.rpc(f"fairshare_get_{name}") for name in GETTERS)]


@pytest.mark.parametrize(
    ("method", "params", "named"),
    [
        ("set_policy", {}, "'policy' is missing"),
        ("set_policy", {"policy": 4}, "'policy' is 4"),
        ("set_policy", {"policy": "user-sighs-fair"}, "'sighs'"),
        ("set_policy", {"policy": "fifo", "force": True}, "'force'"),
        ("set_policy", {"policy": "é" * 100}, "policy"),
        ("set_policy", {"policy": "x" + "é" * 100}, "policy"),
        ("get_policy", {"policy": "fifo"}, "'policy'"),
        ("set_job", {"size": 4}, "'id' is missing"),
        ("set_job", {"id": ""}, "'id'"),
        ("set_job", {"id": "x" * 128}, "'id'"),
        ("set_job", {"id": "a\nb"}, "'id'"),
        ("set_job", {"id": "a", "size": 0}, "'size' is 0"),
        ("set_job", {"id": "a", "size": 1.5}, "'size' is 1.5"),
        ("set_job", {"id": "a", "priority": -1}, "'priority' is -1"),
        ("set_job", {"id": "a", "user": ["x"]}, "'user' is a list"),
        ("set_job", {"id": "a", "cap_bytes_per_sec": "1G"}, "'cap_bytes_per_sec' is '1G'"),
        ("set_job", {"id": "a", "cap_bytes_per_sec": 2**70}, "'cap_bytes_per_sec'"),
        ("set_job", {"id": "a", "floor_bytes_per_sec": 2, "cap_bytes_per_sec": 1}, "is above cap_bytes"),
        ("set_job", {"id": "a", "floor_bytes_per_sec": 2**47}, "is left for floors"),
        ("delete_job", {"id": "nobody"}, "'nobody'"),
        ("set_limit", {"level": "job", "name": "a"}, "'level' is 'job'"),
        ("set_limit", {"level": "user", "name": "a", "weight": 0}, "'weight' is 0"),
        ("set_limit", {"level": "user", "name": "a", "weight": 1e-9}, "weight 1e-09"),
        ("set_options", {"lambda_ms": 5, "pick": "best"}, "'pick' is 'best'"),
        ("set_options", {"claim_percent": 91}, "'claim_percent'"),
        ("set_costs", {"read_op_ns": 1, "write_op_ns": None}, "'write_op_ns' is null"),
        ("set_tbf_rule", {"rule": "start a nid={1@tcp}"}, "'nid'"),
    ],
)
def test_a_bad_parameter_is_named_in_one_line_and_changes_nothing(shared_target, method, params, named):
    before = settings(shared_target)
    with pytest.raises(RpcError) as refusal:
        shared_target.rpc(f"fairshare_{method}", **params)
    assert named in str(refusal.value)
    assert "\n" not in str(refusal.value)
    assert settings(shared_target) == before


def test_settings_survive_a_saved_configuration(make_target, scratch):
    first = make_target()
    first.rpc("fairshare_set_policy", policy="group-then-user-priority-fair")
    first.rpc("fairshare_set_options", lambda_ms=50, pick="random", job_timeout_sec=5, tbf_spare=False)
    first.rpc("fairshare_set_options", pool_unregistered=True)
    first.rpc("fairshare_set_job", id="ƒ12", user="alice", owner_uid=0, size=64, floor_bytes_per_sec=1000)
    first.rpc("fairshare_set_job", id="ƒ12", priority=3, cap_ios_per_sec=10, burst_ms=500)
    first.rpc("fairshare_set_limit", level="account", name="x", weight=0.25, cap_bytes_per_sec=10**9)
    first.rpc("fairshare_set_costs", write_bytes_per_sec=123456789, meta_op_ns=777)
    first.bbctl("tbf", "start", "old", "jobid={a b*}&opcode={ost_read},uid={5}", "rate=7", "realtime=1")
    first.bbctl("tbf", "start new gid={1} rate=9")
    first.bbctl("tbf", "change", "default", "rate=500")
    assert first.jobs()["ƒ12"]["size"] == 64
    assert [line.split()[0] for line in first.bbctl("tbf").stdout.splitlines()[1:]] == [
        "new",
        "old",
        "default",
    ]

    calls = [call for call in first.rpc("framework_get_config", name="bdev") if "fairshare" in call["method"]]
    (scratch / "config").write_text(json.dumps({"subsystems": [{"subsystem": "bdev", "config": calls}]}))
    assert settings(make_target("--json", scratch / "config")) == settings(first)


def test_the_policy_shows_each_matrix_and_their_product(target):
    target.rpc("fairshare_set_policy", policy="user-size-fair")
    jobs = {"a": ("alice", 1), "b": ("alice", 3), "c": ("bob", 1)}
    for name, (user, size) in jobs.items():
        target.rpc("fairshare_set_job", id=name, user=user, size=size)
    load = {"rw": "write", "size": "1m", "time_based": 1, "runtime": "1h", "rate_iops": 100, "thread": 1}
    with target.start_fio(*({**load, "bb_job_id": name, "filename": f"/bb/{name}"} for name in jobs)):
        policy = wait_until(
            lambda: len((shown := target.rpc("fairshare_get_policy"))["product"]) == 3 and shown, "three jobs"
        )
    users, sizes = ({(*e["row"], e["column"]): e["value"] for e in m["entries"]} for m in policy["matrices"])
    assert users == {("alice",): 0.5, ("bob",): 0.5}
    assert sizes == {("alice", "a"): 0.25, ("alice", "b"): 0.75, ("bob", "c"): 1}
    assert {each["id"]: each["share"] for each in policy["product"]} == {"a": 0.125, "b": 0.375, "c": 0.5}
    wait_until(
        lambda: not any(job["active"] or job["share"] for job in target.jobs().values()), "them to end"
    )


def test_a_floor_is_checked_against_the_device_before_any_job_has_run(make_target):
    target = make_target("--device-speed", "100MiB/s")
    with pytest.raises(RpcError, match="job 'a': the floor cannot be met: of a capacity of"):
        target.rpc("fairshare_set_job", id="a", floor_bytes_per_sec=100 * 2**20)
    target.rpc("fairshare_set_job", id="a", floor_bytes_per_sec=2**16)


def test_floors_from_a_file_that_the_device_cannot_meet_are_named_at_the_start(make_target, scratch):
    def log_with_floor(bytes_per_sec):
        call = ("set_job", {"id": "a", "floor_bytes_per_sec": bytes_per_sec})
        return make_target("--json", config_file(scratch / "config", call), "--device-speed", "100MiB/s").log

    assert "the floors cannot be met: they come to" in log_with_floor(2**30)
    assert "floors" not in log_with_floor(2**16)


def test_when_pooled_neither_a_false_size_nor_invented_jobs_gain_any_share(target, ordinary_user):
    target.bbctl("set-options", "--pool-unregistered", "on")
    target.rpc("fairshare_set_job", id="honest", size=3)
    load = {"rw": "write", "size": "64k", "time_based": 1, "runtime": "1h", "rate_iops": 20, "thread": 1}
    names = ["honest", *(f"invented-{i}" for i in range(8))]
    jobs = [{**load, "bb_job_id": name, "bb_job_size": 1000, "filename": f"/bb/{name}"} for name in names]
    with target.start_fio(*jobs, user=ordinary_user):
        wait_until(lambda: target.status()["open_files"] == len(names), "every job to run")
        wanted = {"honest": 0.75, f"user-{ordinary_user}": 0.25}
        wait_until(lambda: {name: job["share"] for name, job in target.jobs().items()} == wanted, "shares")
    told = target.run("echo >/bb/x", env=target.env(job_id="b", bandwidth="1M"), user=ordinary_user).stderr
    assert "only a job that the operator has registered" in told
    assert target.jobs()[f"user-{ordinary_user}"]["floor_bytes_per_sec"] == 0


def test_a_job_that_claims_too_much_is_told_and_keeps_its_cap(make_target):
    target = make_target("--device-speed", "100MiB/s")
    told = target.run("echo >/bb/x", env=target.env(job_id="a", bandwidth="1G")).stderr
    assert "job 'a' asked for 1 GiB/s, but is guaranteed" in told
    assert target.jobs()["a"]["cap_bytes_per_sec"] == 2**30


def test_only_its_owner_may_use_a_jobs_id(target):
    target.rpc("fairshare_set_job", id="a", owner_uid=os.geteuid() + 1)
    refused = target.run("echo >/bb/x", env=target.env(job_id="a"), check=False)
    assert refused.returncode != 0
    assert f"belongs to uid {os.geteuid() + 1}" in refused.stderr


def test_a_job_id_that_is_not_utf8_does_not_spoil_the_list(target):
    target.run("echo >/bb/x", env=target.env(job_id=os.fsdecode(b"a\xff\xe2\x82b")))
    assert set(target.jobs()) == {"a???b"}


def test_ten_thousand_jobs_with_limits_register_at_once(make_target):
    limits = {"floor_bytes_per_sec": 100, "cap_bytes_per_sec": 2**30}
    target = make_target()
    call_in_bulk(target, "fairshare_set_job", ({"id": f"{i}", **limits} for i in range(10000)))
    target.run("head -c 1M /dev/zero >/bb/x", env=target.env(job_id="9999"))
    jobs = target.jobs()
    assert len(jobs) == 10000
    assert jobs["9999"]["write_bytes"] == 2**20
