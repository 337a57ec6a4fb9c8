"""The scrubber."""

import random

import pytest

from bbperf.process import wait_until

JOB = "bbtarget-scrub"
MIB = 2**20


def await_passes(target, count):
    wait_until(lambda: target.rpc("bbtarget_get_scrub")["passes"] >= count, "a pass of the scrubber")
    return target.rpc("bbtarget_get_scrub")


def test_it_finds_damage_that_nobody_has_read_and_logs_the_path(on_file, scratch):
    target = on_file()
    content = random.Random(1).randbytes(MIB + 100)
    target.run(
        "mkdir /bb/d; cat >/bb/d/precious; echo fine >/bb/other; truncate -s 1T /bb/hole", input=content
    )
    target.bbctl("scrub", "start")
    sound = await_passes(target, 1)
    assert (sound["checked_bytes"], sound["damaged_blocks"]) == (len(content) + 5, 0)
    assert target.jobs()[JOB]["read_bytes"] == len(content) + 5
    target.stop()
    with open(scratch / "device", "r+b") as device:
        image = device.read()
        for offset in (409600, MIB):
            device.seek(image.index(content[offset : offset + 100]))
            device.write(b"rot")
    target.options += ["--scrub-interval", "1s"]
    target.start()
    wait_until(lambda: "2 damaged blocks in 1 files" in target.log, "a pass that nobody asked for")
    assert "scrub: damaged data at byte 409600 of /d/precious" in target.log


def test_files_that_change_under_it_are_not_taken_for_damaged(make_target):
    target = make_target("--scrub-interval", "1ms")
    target.run("for i in {1..30}; do head -c ${i}0001 /dev/urandom | tee /bb/a >/bb/b; rm /bb/b; done")
    await_passes(target, 2)
    assert "scrub: damaged" not in target.log


def test_it_leaves_most_of_the_device_to_a_busy_job(make_target):
    target = make_target("--device-speed", "100MiB/s")
    target.run("head -c 32M /dev/zero >/bb/f")
    load = {"filename": "/bb/f", "rw": "read", "bs": "128k", "iodepth": 8, "time_based": 1, "runtime": 100}
    with target.start_fio({**load, "size": "32m"}, env={"BBIO_JOB_ID": "busy"}):
        wait_until(lambda: target.jobs().get("busy", {}).get("read_bytes"), "the job to start")
        target.bbctl("scrub", "start")
        before = target.jobs()["busy"]["read_bytes"]
        wait_until(lambda: target.jobs()["busy"]["read_bytes"] > before + 64 * MIB, "the job to go on")
        assert 0 < target.jobs()[JOB]["read_bytes"] < 16 * MIB


@pytest.mark.parametrize("stop", ["bbctl", "signal"])
def test_it_stops_promptly_while_a_cap_holds_it(target, stop):
    target.run("head -c 8M /dev/zero >/bb/f")
    target.bbctl("set-job", JOB, "--cap", "1K")
    target.bbctl("scrub", "start")
    wait_until(lambda: target.jobs()[JOB]["queued"], "the cap to hold a read")
    if stop == "bbctl":
        target.bbctl("scrub", "stop")
        assert target.bbctl("scrub").stdout.split()[:4] == ["state", "idle", "passes", "0"]
    target.stop()
