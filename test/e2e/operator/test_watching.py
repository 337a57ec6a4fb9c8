"""bbctl top, shares and why."""

import json
import re

import pytest
from operating import Terminal, ask, cause_comes_to_be, writer, writing

from bbctl.rpc import Error
from bbctl.watch.shares import parse_policy

SLOW = ("--device-speed", "20MiB/s")
JOBS = {
    "a": {"user": "ann", "group": "physics", "account": "x", "size": 4, "priority": 2},
    "b": {"user": "ann", "group": "physics", "account": "y", "size": 1, "priority": 5},
    "c": {"user": "bob", "group": "biology", "account": "y", "size": 3, "priority": 1},
}


@pytest.fixture
def busy(make_target):
    target = make_target(*SLOW)
    for id_, settings in JOBS.items():
        target.rpc("fairshare_set_job", id=id_, **settings)
    with writing(target, *map(writer, JOBS)):
        yield target


def leaves(nodes):
    return {
        name: due
        for node in nodes
        for name, due in (leaves(node["children"]) or {node["name"]: node["due"]}).items()
    }


def test_top_in_a_terminal_follows_keys_a_resize_and_a_restart(busy, scratch):
    with Terminal(scratch, [busy.build.bbctl, "-s", busy.socket, "top", "--interval", 0.3]) as terminal:
        terminal.shows(r"^JOB +USER +DUE +ACTUAL +READ/s +WRITE/s +OPS/s +QUEUE +P99$")
        terminal.shows(r"^a +ann +50\.0% +\d+\.\d% +0 B +[\d.]+ [KM]iB +\d+ +[1-9]\d* +[\d.]+ m?s$")
        terminal.shows(r"^ann +2 +62\.5% ")
        terminal.press("s", "u")
        terminal.shows(r"sorted by bandwidth\n\nUSER")
        terminal.press("a")
        terminal.resize(60, 12)
        terminal.shows(r"(?s)^TARGET.*^USER.*^JOB.*^q quit")
        busy.kill()
        terminal.shows("cannot reach a target|closed the connection")
        busy.start()
        terminal.shows("^TARGET")
        terminal.press("q")
        assert "TARGET" not in terminal.shows("(?s).*ended with 0")[0]


def test_top_without_a_terminal_prints_frames(busy):
    assert (
        len(re.findall(r"^c +bob +37\.5% ", busy.bbctl("top", "--interval", 0.1).stdout, re.MULTILINE)) == 1
    )
    lines = busy.bbctl("top", "--json", "--count", 2, "--interval", 0.5).stdout.splitlines()
    first, frame = map(json.loads, lines)
    assert first["policy"] == "size-fair"
    assert {job["id"]: job["due"] for job in frame["jobs"]} == {"a": 0.5, "b": 0.125, "c": 0.375}
    (target,) = frame["targets"]
    for rows in (frame["jobs"], frame["users"]):
        assert sum(row["write_bytes_per_sec"] for row in rows) == pytest.approx(target["write_bytes_per_sec"])


def test_a_foretold_policy_changes_nothing_and_is_what_the_target_then_gives(busy):
    busy.rpc("fairshare_set_limit", level="group", name="physics", weight=3)
    for policy in ("group-user-size-fair", "account-then-priority", "user-fair", "job"):
        before = busy.rpc("fairshare_get_policy")["policy"]
        foretold = leaves(ask(busy, "shares", "--policy", policy, "--interval", 0.1)["tree"])
        assert busy.rpc("fairshare_get_policy")["policy"] == before
        busy.rpc("fairshare_set_policy", policy=policy)
        assert foretold == pytest.approx({id_: job["share"] for id_, job in busy.jobs().items()})


def test_the_tree_has_each_levels_due_and_marks_the_idle(busy):
    busy.rpc("fairshare_set_job", id="d", user="bob", group="biology", cap_bytes_per_sec=1 << 20)
    busy.rpc("fairshare_set_policy", policy="group-size-fair")
    lines = busy.bbctl("shares", "--interval", 0.1).stdout.splitlines()
    assert [re.match(r"(.*?) +(\d+) +(\S+)", line).groups() for line in lines[1:]] == [
        ("├─ group physics", "1", "50.0%"),
        ("│  ├─ job a", "4", "40.0%"),
        ("│  └─ job b", "1", "10.0%"),
        ("└─ group biology", "1", "50.0%"),
        ("   ├─ job c", "3", "50.0%"),
        ("   └─ job d", "1", "idle"),
    ]
    assert lines[-1].endswith("cap 1 MiB/s")
    assert leaves(ask(busy, "shares", "--idle-too", "--interval", 0.1)["tree"])["d"] == 0.125


def test_bbctl_and_the_target_take_the_same_policies(target):
    words = ["user", "group", "size", "then", "fair", "fifo", ""]
    policies = [*words, *(f"{a}-{b}" for a in words for b in words)]
    policies += [f"user-{a}-{b}" for a in words for b in words] + [
        "user-then-size-fair",
        "user-then-then-job",
    ]

    def takes(check):
        try:
            check()
        except Error:
            return False
        return True

    for policy in policies:
        by_target = takes(lambda policy=policy: target.rpc("fairshare_set_policy", policy=policy))
        assert takes(lambda policy=policy: parse_policy(policy)) == by_target, policy


def test_why_tells_a_share_from_a_cap_of_the_job_or_its_user(busy):
    assert "under size-fair it is due 12%" in cause_comes_to_be(busy, "b", "share")
    busy.rpc("fairshare_set_job", id="c", cap_bytes_per_sec=2 << 20)
    assert "its own cap of 2 MiB/s" in cause_comes_to_be(busy, "c", "cap")
    busy.rpc("fairshare_set_limit", level="user", name="ann", cap_ios_per_sec=10)
    assert "user ann's cap of 10 operations a second" in cause_comes_to_be(busy, "a", "cap")


def test_why_tells_a_full_device_from_a_shallow_queue_and_an_idle_job(make_target):
    target = make_target(*SLOW)
    with writing(target, writer("deep")):
        assert "the speed of target" in cause_comes_to_be(target, "deep", "target")
        with writing(target, writer("shallow", depth=1, bs="4k")):
            assert "it is due 50%" in cause_comes_to_be(target, "shallow", "depth")
    with writing(target, writer("lone", depth=1, bs="4k", thinktime="5ms")):
        assert "hardly wait" in cause_comes_to_be(target, "lone", "depth")
    assert "no client" in cause_comes_to_be(target, "deep", "idle")
    assert 'lists a job "nosuch"' in target.bbctl("why", "nosuch", "--interval", 0.1, check=False).refusal
