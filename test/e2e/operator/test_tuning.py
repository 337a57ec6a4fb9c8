"""Reactors under the operator's hand, and as SPDK's own tools see them."""

import json
import os
import re
import time
from pathlib import Path

import pytest
from operating import Terminal, rows, writer, writing

from bbctl import plugin
from bbperf.build import CHECKOUT
from bbperf.process import cpus, run, wait_until

OURS = ("bbtarget_", "fairshare_", "bdev_fairshare_", "bdev_bbfs_")


def reactors(target, key):
    return [reactor[key] for reactor in target.rpc("bbtarget_get_reactors")]


def test_connections_leave_a_reactor_under_load_and_no_data_is_lost(make_target, scratch):
    target = make_target("--device-speed", "50MiB/s", reactors=2)
    first, second = reactors(target, "core")
    verifying = writer("j", depth=8, verify="crc32c", verify_backlog=8, verify_fatal=1)
    with writing(target, verifying) as fio:
        wait_until(lambda: all(reactors(target, "connections")), "a connection on each")
        for closed, opened in ((first, second), (second, first), (first, second)):
            target.bbctl("set-reactor", "--core", opened, "--connections", "on")
            target.bbctl("set-reactor", "--core", closed, "--connections", "off")
            index = [first, second].index(closed)
            wait_until(lambda index=index: reactors(target, "connections")[index] == 0, "them to leave")
            before = reactors(target, "write_bytes")
            goal = sum(before) + (8 << 20)
            wait_until(lambda goal=goal: sum(reactors(target, "write_bytes")) > goal, "the job to go on")
            assert reactors(target, "write_bytes")[index] == before[index]
        assert fio.returncode is None and "verify" not in fio.stderr
    for words in ([], ["--core", second]):
        assert (
            "no reactor would take"
            in target.bbctl("set-reactor", *words, "--connections=off", check=False).refusal
        )
    target.options += ["--json", target.save_config(scratch / "config")]
    shown = rows(target.restart().bbctl("reactors").stdout)
    assert [(row["STORE"], row["OPEN"]) for row in shown] == [("yes", "no"), ("no", "yes")]


def cpus_by_core(target):
    """Where the kernel has the thread of the reactor that is said to be on each core."""
    tids = {each["lcore"]: each["tid"] for each in target.rpc("framework_get_reactors")["reactors"]}
    listed = target.rpc("bbtarget_get_reactors")
    return {each["core"]: os.sched_getaffinity(tids[each["lcore"]]) for each in listed}


def core_of_store(target):
    (core,) = (each["core"] for each in target.rpc("bbtarget_get_reactors") if each["owns_store"])
    assert os.sched_getaffinity(target.process.pid) == cpus_by_core(target)[core]
    return core


def test_the_store_moves_back_and_forth_under_load_and_no_request_fails(make_target):
    target = make_target(reactors=2)
    first, second = reactors(target, "core")
    before = cpus_by_core(target)
    verifying = writer("j", depth=8, verify="crc32c", verify_backlog=8, verify_fatal=1)
    with writing(target, verifying) as fio:
        for core in (second, second, first) * 3:
            target.rpc("bbtarget_move_store", core=core)
            assert (core_of_store(target), cpus_by_core(target)) == (core, before)
            goal = sum(reactors(target, "read_bytes")) + (4 << 20)
            wait_until(lambda goal=goal: sum(reactors(target, "read_bytes")) > goal, "more to be verified")
        assert fio.returncode is None and not fio.stderr
    for words, named in (([999], "core 999 has no reactor"), (["one"], "one"), ([], "CORE")):
        assert named in target.bbctl("move-store", *words, check=False).refusal
    assert core_of_store(target) == first


def test_a_moved_store_takes_its_settings_along_also_through_a_restart(make_cluster, scratch):
    (target,) = make_cluster(1, cores=(cpus() * 2)[:2])  # a member starts threads of its own after the move
    first, second = reactors(target, "core")
    before = cpus_by_core(target)
    target.bbctl("set-reactor", "--core", first, "--batch", 5, "--connections", "off", "--idle", "spin")
    target.bbctl("move-store", second)
    target.options += ["--json", target.save_config(scratch / "config")]
    for restart in (False, True):
        shown = rows((target.restart() if restart else target).bbctl("reactors").stdout)
        assert [
            (int(row["CORE"]), row["STORE"], row["OPEN"], row["BATCH"], row["IDLE"]) for row in shown
        ] == [
            (second, "yes", "no", "5", "sleep"),
            (first, "no", "yes", "32", "spin"),
        ]
        assert (core_of_store(target), cpus_by_core(target)) == (second, before)


def test_spdk_cannot_part_a_reactor_from_the_poll_group_that_uses_its_queue(make_target):
    def threads():
        listed = target.rpc("framework_get_reactors")["reactors"]
        return {it["name"]: (it["id"], each["lcore"]) for each in listed for it in each["lw_threads"]}

    target = make_target(reactors=2)
    first, second = reactors(target, "core")
    before = threads()
    target.rpc("thread_set_cpumask", id=before[f"bbtarget_{second}"][0], cpumask=f"[{first}]")
    target.rpc("thread_set_cpumask", id=before["app_thread"][0], cpumask=f"[{second}]")
    assert threads() == before


def test_spdk_does_not_count_a_reactors_sleep_as_work(target):
    def reading():
        (thread,) = (
            each for each in target.rpc("thread_get_stats")["threads"] if each["name"] == "app_thread"
        )
        return thread["busy"], thread["idle"]

    def mostly_idle():
        before = reading()
        time.sleep(0.3)
        busy, idle = (after - earlier for after, earlier in zip(reading(), before, strict=True))
        return busy < 0.1 * idle

    wait_until(mostly_idle, "an idle reactor to be counted as idle")


def test_spdk_top_shows_the_request_poller_and_when_it_had_work(target, scratch):
    def counts():
        threads = target.rpc("thread_get_pollers")["threads"]
        (poller,) = (each for t in threads for each in t["active_pollers"] if each["name"] == "poll_requests")
        return poller["run_count"], poller["busy_count"]

    runs, busy = counts()
    wait_until(lambda: counts()[0] > runs + 100, "more polls")
    assert counts()[1] == busy
    with Terminal(scratch, [target.build.tools / "spdk_top", "-r", target.socket], 160, 40) as terminal:
        terminal.shows("app_thread")
        terminal.press("2")
        terminal.shows(r"poll_requests +Active +app_thread .* Idle")
        with writing(target, writer("j")):
            terminal.shows(r"poll_requests +Active +app_thread .* Busy")


def spdk_rpc(target, *words, check=True):
    command = [target.build.tools / "spdk-rpc", "-s", target.socket, "--plugin", "bbctl.plugin", *words]
    return run(command, env={"PYTHONPATH": target.build.bbctl}, check=check)


def test_the_methods_are_a_plugin_of_spdks_own_client(target):
    spdk_rpc(target, "fairshare_set_job", "42", "--size", 8, "--cap-bytes-per-sec", "2M")
    spdk_rpc(target, "bdev_bbfs_create", "d", "--path", "/d", "--size-bytes", "1M", "--job", "42")
    (job,) = json.loads(spdk_rpc(target, "fairshare_get_jobs").stdout)
    assert job.items() >= {"id": "42", "size": 8, "cap_bytes_per_sec": 2 << 20}.items()
    assert json.loads(spdk_rpc(target, "bbtarget_purge", "--older-than-sec", "1d", "--dry-run").stdout)[
        "dry_run"
    ]
    assert "luck" in spdk_rpc(target, "fairshare_set_policy", "luck", check=False).stdout


@pytest.mark.parametrize("tool", ["bbctl", "the plugin"])
def test_every_method_is_covered(shared_target, tool):
    methods = {name for name in shared_target.rpc("rpc_get_methods") if name.startswith(OURS)}
    if tool == "bbctl":
        sources = (path for path in Path(CHECKOUT, "app/bbctl").rglob("*.py") if path.name != "plugin.py")
        covered = {name for path in sources for name in re.findall(r'"(\w+)"', path.read_text())}
        # Their names are put together from a bdev's kind.
        assert methods - covered == {"bdev_bbfs_delete", "bdev_fairshare_delete"}
    else:
        assert methods == set(plugin.methods())


def test_bash_completes_commands_options_and_the_targets_jobs(target, scratch):
    target.rpc("fairshare_set_job", id="simulation-7")
    (scratch / "rc").write_text(
        f"PS1='$ ' PATH={target.build.bbctl.parent}:$PATH HISTFILE=/dev/null\n"
        f". {CHECKOUT}/scripts/package/bbctl.bash\n"
    )
    with Terminal(scratch, ["bash", "--rcfile", scratch / "rc"], 200) as terminal:
        terminal.shows(r"^\$")
        terminal.press("-l", f"bbctl -s {target.socket} set-j\tsim\t--prio\t")
        terminal.shows(r"set-job simulation-7 --priority$")
