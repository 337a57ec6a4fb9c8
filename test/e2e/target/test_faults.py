"""A target that stops, dies or fills, a device that goes bad, and a client that dies or stops."""

import errno
import random
import signal
import time

import pytest
from wire import READ, Wire

from bbperf.process import Process, wait_until

LOAD = {"rw": "write", "bs": "1m", "iodepth": 32, "size": "32m", "time_based": 1, "runtime": 100, "thread": 1}


def moved(target, job):
    counters = target.jobs().get(job, {})
    return counters.get("write_bytes", 0) + counters.get("read_bytes", 0)


def await_progress(target, job, more_bytes=8 << 20):
    goal = moved(target, job) + more_bytes
    wait_until(lambda: moved(target, job) >= goal, f"job {job} to make progress")


@pytest.mark.parametrize("reactors", [1, 2])
def test_nothing_acknowledged_is_lost_or_done_twice_through_crashes(on_file, build, reactors):
    target = on_file(reactors=reactors)
    with Process([build.root / "test/api_check", "rounds"], env=target.env()) as client:

        def await_rounds(more):
            goal = client.stdout.count("\n") + more
            wait_until(
                lambda: client.stdout.count("\n") >= goal or client.returncode is not None, "more rounds"
            )

        for end in [target.kill] * 6 + [target.stop] * 2:
            await_rounds(random.randint(2, 10))
            end()
            target.start()
        await_rounds(2)
        target.run(["touch", "/bb/stop"])
        client.wait()
    assert int(target.run(["stat", "-c%s", "/bb/log0"]).stdout) == 8 * client.stdout.count("\n")


def test_a_tree_is_whole_after_kill_9(on_file):
    target = on_file()
    target.run(["cp", "-r", "/usr/include/linux", "/bb"])
    target.kill()
    target.start().run(["diff", "-r", "/usr/include/linux", "/bb/linux"])


@pytest.mark.parametrize("heir", ["exec", "fork"])
def test_an_inherited_file_that_is_removed_just_after_a_restart_stays_open(on_file, scratch, heir):
    target = on_file()
    program = f"""
import os, time
open("{scratch}/waiting", "w").close()
while not os.path.exists("{scratch}/restarted"):
    time.sleep(0.01)
if {heir == "fork"} and os.fork():
    os._exit(os.wait()[1] != 0)
os.unlink("/bb/f")
os.write(1, os.read(3, 100))
"""
    shell = 'echo kept >/bb/f; exec 3</bb/f; exec /usr/bin/python3 -c "$0"'
    with target.popen(["bash", "-c", shell, program]) as client:
        wait_until((scratch / "waiting").exists, "the program to start")
        target.restart()
        (scratch / "restarted").touch()
        assert client.wait().stdout == "kept\n"


def test_files_of_a_ram_device_are_stale_after_a_restart(target):
    with Wire(target) as client:
        file = client.open(b"/f")
    with Wire(target.restart()) as client:
        client.open(b"/f")
        assert client.call(READ, file=file, size=1).status == -errno.ESTALE


@pytest.mark.parametrize("reactors", [1, 2])
def test_sigterm_with_work_queued_stops_cleanly_and_the_client_is_told(on_file, reactors):
    target = on_file("--device-speed", "20MiB/s", reactors=reactors)
    with target.start_fio({**LOAD, "filename": "/bb/f"}, env={"BBIO_TIMEOUT": 1}) as fio:
        wait_until(
            lambda: sum(each["queued"] for each in target.rpc("bbtarget_get_reactors")) > 100, "a backlog"
        )
        target.stop()
        assert fio.wait(check=False).returncode != 0
    target.start().run(["cat", "/bb/f"])


def test_with_no_target_a_command_fails_with_a_line_that_says_so(target):
    target.stop()
    result = target.run(["cat", "/bb/x"], env={"BBIO_TIMEOUT": "0.3"}, check=False)
    ours, cats = result.stderr.splitlines()
    assert f"{target.address}: Connection refused" in ours and "Input/output error" in cats


def test_a_request_may_wait_its_turn_for_longer_than_the_timeout(target):
    target.rpc("fairshare_set_job", id="capped", cap_bytes_per_sec=32768)
    target.run("dd if=/dev/zero of=/bb/f bs=128k count=2", env={"BBIO_TIMEOUT": 3, "BBIO_JOB_ID": "capped"})


@pytest.mark.parametrize("waits_for", [1, 0], ids=["waiting", "polling"])
def test_a_target_that_hangs_gives_eio(target, waits_for):
    load = {**LOAD, "filename": "/bb/g", "iodepth_batch_complete_min": waits_for}
    with target.start_fio(load, env={"BBIO_TIMEOUT": 2, "BBIO_JOB_ID": "a"}) as fio:
        await_progress(target, "a")
        target.process.signal(signal.SIGSTOP)
        assert fio.wait(check=False).jobs[0].error == errno.EIO


def test_a_full_device_says_so_keeps_what_it_has_and_gives_its_space_back(on_file):
    target = on_file()
    target.run("seq 100000 >/bb/kept")
    free_bytes = target.status()["free_bytes"]
    for _ in range(3):
        result = target.run(["dd", "if=/dev/zero", "of=/bb/big", "bs=1M", "status=none"], check=False)
        assert result.stderr == "dd: error writing '/bb/big': No space left on device\n"
        assert int(target.run(["stat", "-c%s", "/bb/big"]).stdout) > 0.9 * free_bytes
        target.run("seq 100000 | cmp - /bb/kept; rm /bb/big")
        wait_until(lambda: target.status()["free_bytes"] == free_bytes, "all the space to return")


def test_a_damaged_block_gives_eio_and_a_line_with_the_path_and_the_rest_is_readable(on_file, scratch):
    target = on_file()
    content = random.Random(1).randbytes(1 << 20)
    target.run("cat >/bb/precious", input=content)
    target.stop()
    with open(scratch / "device", "r+b") as device:
        device.seek(device.read().index(content[409600:409700]) + 10)
        device.write(b"rot")
    target.start()
    assert "Input/output error" in target.run(f"cat /bb/precious >{scratch}/copy", check=False).refusal
    assert content.startswith((scratch / "copy").read_bytes())
    assert "damaged data at byte 409600 of /precious" in target.log
    target.run(f"dd if=/bb/precious of={scratch}/copy bs=4k skip=101")
    assert (scratch / "copy").read_bytes() == content[413696:]


@pytest.mark.parametrize("reactors", [1, 2])
def test_all_that_a_killed_client_had_is_freed(make_target, reactors):
    target = make_target("--device-speed", "100MiB/s", reactors=reactors)
    with target.start_fio({**LOAD, "filename": "/bb/f"}, env={"BBIO_JOB_ID": "doomed"}):
        await_progress(target, "doomed")
        target.run(["rm", "/bb/f"])
        assert target.jobs()["doomed"]["active"] and target.status()["open_files"] == 1

    def all_freed():
        status, job = target.status(), target.jobs()["doomed"]
        held = [
            each[key]
            for each in target.rpc("bbtarget_get_reactors")
            for key in ("connections", "queued", "in_flight")
        ]
        return not any([*held, status["clients"], status["open_files"], job["active"], job["share"]]) and (
            status["free_bytes"] == status["total_bytes"]
        )

    wait_until(all_freed, "the client's resources to be freed")


@pytest.mark.parametrize("direction", ["read", "write"])
def test_stopped_clients_hold_up_nobody_lose_their_share_and_go_on_later(make_target, direction):
    target = make_target()
    target.run("head -c 8M /dev/zero >/bb/f")
    load = {**LOAD, "rw": direction, "filename": "/bb/f", "size": "8m", "iodepth": 8}
    # Between them, they could hold every buffer that the reactor has.
    with target.start_fio(
        {**load, "numjobs": 30}, env={"BBIO_JOB_ID": "stopped", "BBIO_JOB_SIZE": 100}
    ) as stopped:
        wait_until(
            lambda: target.rpc("bbtarget_get_reactors")[0]["connections"] >= 30, "every thread to connect"
        )
        await_progress(target, "stopped", 100 << 20)
        stopped.signal(signal.SIGSTOP)
        with target.start_fio(load, env={"BBIO_JOB_ID": "other"}):
            await_progress(target, "other", 100 << 20)
            wait_until(lambda: target.jobs()["other"]["share"] == 1, "the silent job to lose its share")
        assert target.jobs()["stopped"]["active"]
        stopped.signal(signal.SIGCONT)
        await_progress(target, "stopped", 300 << 20)
        assert stopped.returncode is None


def test_under_a_large_budget_a_slow_clients_pieces_count_against_it_for_twice_as_long(make_target):
    """Or clients that are short of CPU would all be late, and be served alike whatever their shares."""
    target = make_target()
    target.rpc("bbtarget_set_reactor", budget_us=50_000)
    # Two pieces fill the budget.
    target.rpc("fairshare_set_costs", read_bytes_per_sec=1 << 20, write_bytes_per_sec=1 << 20)
    target.bbctl("set-job", "slow", "--cap", "1")

    def reactor():
        return target.rpc("bbtarget_get_reactors")[0]

    with target.start_fio({**LOAD, "filename": "/bb/f"}, env={"BBIO_JOB_ID": "slow"}) as fio:
        wait_until(lambda: reactor()["queued"] >= 32 and reactor()["in_flight"] == 0, "a backlog")
        fio.signal(signal.SIGSTOP)
        began = time.monotonic()
        target.rpc("fairshare_delete_job", id="slow")
        wait_until(lambda: reactor()["in_flight"] >= 8, "three pairs of pieces to be late")
        # A lower bound, which no load on the machine can break.
        assert time.monotonic() - began >= 3 * 0.1
