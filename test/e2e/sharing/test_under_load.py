"""Caps, policies and reactors under real load. A slow machine can only make these bounds easier to keep."""

import signal
import time

import pytest

from bbperf.process import wait_until

MIB = 2**20
# What a cap lets through beyond its rate: its burst, and what was in flight or paid for when it was set.
SLACK_BYTES = 4 * MIB


def writer(name, **options):
    load = {"rw": "write", "bs": "1m", "size": "16m", "iodepth": 8, "time_based": 1, "runtime": "1h"}
    return {"name": name, "bb_job_id": name, "filename": f"/bb/{name}", "thread": 1, **load, **options}


def await_more(target, name, more, key="write_bytes"):
    """Returns how much the job's counter grew, and in how many seconds of the target's clock."""
    first = wait_until(lambda: target.jobs().get(name), f"job {name}")
    last = wait_until(
        lambda: (job := target.jobs()[name])[key] >= first[key] + more and job, f"{name} to go on"
    )
    return last[key] - first[key], (last["clock_us"] - first["clock_us"]) / 1e6


def test_a_cap_is_for_the_whole_of_a_job_on_two_reactors(make_target):
    target = make_target(reactors=2)
    target.rpc("fairshare_set_job", id="a", cap_bytes_per_sec=20 * MIB)
    with target.start_fio(writer("a")):
        written, seconds = await_more(target, "a", 30 * MIB)
    assert written <= 20 * MIB * seconds + SLACK_BYTES
    assert all(reactor["write_bytes"] > 0 for reactor in target.rpc("bbtarget_get_reactors"))


def test_each_of_a_hundred_changes_of_a_limit_takes_effect(target):
    target.rpc("fairshare_set_job", id="a", user="alice")
    with target.start_fio(writer("a", bs="64k")):
        await_more(target, "a", MIB)
        for _ in range(50):
            target.rpc("fairshare_set_limit", level="user", name="alice", cap_bytes_per_sec=1)
            wait_until(lambda: target.jobs()["a"]["queued"] == 8, "the cap to hold all of its requests")
            target.rpc("fairshare_set_limit", level="user", name="alice", cap_bytes_per_sec=0)
            await_more(target, "a", MIB)


def test_an_older_rule_can_be_changed_after_a_newer_is_added(target):
    target.bbctl("tbf", "start older jobid={a} rate=999999")
    target.bbctl("tbf", "start newer jobid={b} rate=999999")
    with target.start_fio(writer("a", bs="4k"), writer("b", bs="4k")):
        await_more(target, "a", MIB)
        target.bbctl("tbf", "change older rate=100")
        ops, seconds = await_more(target, "a", 50, "ops")
        assert ops <= 100 * seconds + 30
        await_more(target, "b", MIB)


def test_the_target_stops_while_a_cap_holds_requests_and_they_fail(target):
    target.rpc("fairshare_set_job", id="a", cap_bytes_per_sec=1)
    with target.start_fio(writer("a"), env={"BBIO_TIMEOUT": 1}) as fio:
        wait_until(lambda: target.jobs()["a"]["queued"] > 0, "requests to be held")
        target.stop()
        assert fio.wait(check=False).returncode != 0


def test_a_client_that_dies_under_a_cap_leaves_nothing_queued(target):
    target.rpc("fairshare_set_job", id="a", cap_bytes_per_sec=1)
    with target.start_fio(writer("a")):
        wait_until(lambda: target.jobs()["a"]["queued"] > 0, "requests to be held")
    wait_until(lambda: not target.jobs()["a"]["active"], "the job to end")
    assert target.jobs()["a"]["queued"] == 0


def test_a_stopped_job_stays_active_but_loses_its_share(target):
    with target.start_fio(writer("a", bs="4k", iodepth=1)) as fio:
        await_more(target, "a", MIB)
        fio.signal(signal.SIGSTOP)
        wait_until(lambda: target.jobs()["a"]["share"] == 0, "its share to go")
        assert target.jobs()["a"]["active"]
        fio.signal(signal.SIGCONT)
        wait_until(lambda: target.jobs()["a"]["share"] == 1, "its share to return")


@pytest.mark.parametrize("reactors", [1, 2])
def test_data_is_right_and_all_of_it_counted_while_the_policy_keeps_changing(make_target, reactors):
    target = make_target("--device-speed", "200MiB/s", reactors=reactors)
    policies = ["fifo", "gift", "user-size-fair", "tbf", "group-account-user-priority", "job"]
    checked = {"size": "48m", "verify": "crc32c", "time_based": 0}
    with target.start_fio(writer("a", **checked, bb_reactors=1), writer("b", **checked)) as fio:
        changes = 0
        while fio.returncode is None:
            target.rpc("fairshare_set_policy", policy=policies[changes % len(policies)])
            target.rpc("fairshare_set_options", pick="random" if changes % 5 == 0 else "tags")
            changes += 1
            time.sleep(0.005)
        fio.wait()
    for job in map(target.jobs().get, "ab"):
        assert (job["write_bytes"], job["read_bytes"], job["queued"]) == (48 * MIB, 48 * MIB, 0)


def test_the_costs_follow_the_device_when_it_slows(make_target):
    target = make_target("--device-speed", "400MiB/s")

    def capacity():
        return target.rpc("fairshare_get_costs")["devices"][0]["capacity_bytes_per_sec"]

    with target.start_fio(writer("a")):
        target.rpc("bbtarget_set_device_speed", speed="20MiB/s")
        wait_until(lambda: capacity() < 25 * MIB, "the scheduler to notice")
