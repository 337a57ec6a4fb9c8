"""A drive that leaves commands unanswered."""

import errno
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from drives import HOUR_US, MIB, Drive, await_health, bdev_config, stop_sick

from bbctl.rpc import RpcError
from bbperf.nvme_host import READ, WRITE, Host
from bbperf.ports import free_port
from bbperf.process import wait_until

PIECE = 128 << 10
QUICK = ("--device-timeout", "3")
HANGS = "bdev:drive hangs"


@pytest.fixture
def drive(scratch):
    return Drive(scratch)


@pytest.fixture
def on_drive(make_target, scratch, drive):
    """`calls` are made after those that make the drive."""

    def make(*calls, device=drive.spec, **how):
        config = bdev_config(scratch / "config", *drive.calls, *calls)
        return make_target(*QUICK, "--json", config, devices=[device], **how)

    return make


def holdable(drive):
    """Makes the bdev "held". The delay bdev on top hides the cap, which the watchdog excuses."""
    return [
        ("bdev_fairshare_create", {"name": "capped", "base_bdev_name": drive.name, "job": "drive"}),
        ("bdev_delay_create", {"name": "held", "base_bdev_name": "capped", **drive.delays}),
    ]


def gives_eio(target, command):
    return "Input/output error" in target.run(command, check=False, timeout=40).refusal


def export(target, name, *options):
    words = ["export", name, "--host", f"nqn.2014-08.org.example:{name}", "--size", "16M", *options]
    result = target.bbctl("--json", *words, "--listen", f"127.0.0.1:{free_port()}")
    target.rpc("bdev_wait_for_examine")
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("io_type", "command", "reactors"),
    [
        ("read", "cat /bb/kept", 1),
        ("read", "dd if=/bb/kept of=/dev/null bs=4M", 2),
        ("read", "echo part of a block | dd of=/bb/kept conv=notrunc", 1),
        ("write", "dd if=/dev/zero of=/bb/kept bs=4M count=1 conv=notrunc", 2),
        ("write", "mkdir /bb/directory", 1),
        ("flush", "mkdir /bb/directory", 1),
    ],
    ids=["read", "reads on two reactors", "read for a write", "data writes", "log write", "flush"],
)
def test_a_hang_ends_in_eio_and_a_restart_finds_all(on_drive, drive, scratch, io_type, command, reactors):
    target = on_drive(reactors=reactors)
    target.run(f"head -c 4M /dev/urandom | tee {scratch}/copy >/bb/kept")
    drive.hang(target, io_type)
    assert gives_eio(target, command)
    assert target.log.count(HANGS) == 1
    status = target.status()
    assert status["health"] == "hung" and "bdev:drive" in status["health_cause"]

    # The drive would answer these, so they fail without waiting for it.
    drive.recover(target)
    assert gives_eio(target, "cat /bb/kept") and gives_eio(target, "echo new >/bb/new")
    assert target.run("stat -c %s /bb/kept").stdout == f"{4 * MIB}\n"
    stop_sick(target)
    target.start().run(f"cmp {scratch}/copy /bb/kept; echo new >/bb/new")
    assert target.status()["health"] == "ok"


def test_one_lost_command_is_timed_out_while_the_drive_answers_the_others(on_drive, drive):
    target = on_drive()
    target.run("seq 10000 >/bb/f")
    target.rpc("bbtarget_set_reactor", budget_us=1_000_000)
    drive.hang(target, "read", 1)
    with target.popen("cat /bb/f") as unlucky:
        await_health(target, "stalled")
        target.run("while cat /bb/f >/dev/null; do :; done", timeout=40)
        assert "Input/output error" in unlucky.wait(check=False).refusal
    stop_sick(target)


def test_the_target_answers_after_hung_reads_have_taken_all_its_buffers(on_drive, drive):
    target = on_drive()
    target.run("head -c 4M /dev/zero >/bb/f")
    target.rpc("bbtarget_set_reactor", budget_us=10_000_000)
    drive.hang(target, "read")
    with target.start_fio({"filename": "/bb/f", "rw": "randread", "size": "4m", "iodepth": 256}) as fio:
        wait_until(lambda: target.rpc("bbtarget_get_reactors")[0]["in_flight"] == 192, "every buffer")
        assert fio.wait(check=False).jobs[0].error == errno.EIO
    assert target.run("ls /bb", timeout=40).stdout == "f\n" and gives_eio(target, "cat /bb/f")
    stop_sick(target)


def test_a_write_that_lands_after_its_timeout_changes_nothing(on_drive, drive, scratch):
    target = on_drive(*holdable(drive), device="bdev:held")
    target.run(f"head -c 4M /dev/urandom | tee {scratch}/copy >/bb/kept")
    target.rpc("bbtarget_set_reactor", budget_us=10_000_000)
    hold(target, "drive")
    # One more command may pass, unless the commit of the cap was that one. It must not be a write.
    with target.popen("dd if=/bb/kept of=/dev/null bs=64k count=2"):
        wait_until(lambda: target.jobs()["drive"]["queued"] > 0, "a command to be held")
        with target.popen("dd if=/dev/zero of=/bb/kept bs=4M count=1 conv=notrunc") as writer:
            await_health(target, "hung")
            release(target, "drive")
            assert "Input/output error" in writer.wait(check=False).refusal
    stop_sick(target)
    on_drive().run(f"cmp {scratch}/copy /bb/kept")


def set_cap(target, job, bytes_per_sec):
    """It takes effect although a store whose drive hangs cannot keep it."""
    try:
        target.rpc("fairshare_set_job", id=job, cap_bytes_per_sec=bytes_per_sec)
    except RpcError as error:
        assert "the change is in force" in str(error)


def hold(target, job):
    """After the next, the job's commands wait in the scheduler, and have yet to touch their buffers."""
    set_cap(target, job, 1)
    target.rpc("fairshare_get_policy")


def release(target, job):
    assert target.jobs()[job]["queued"] > 0
    set_cap(target, job, 0)
    wait_until(lambda: target.jobs()[job]["queued"] == 0, f"the commands of {job} to be carried out")


def test_hosts_get_errors_and_a_late_read_does_not_land_in_another_hosts_data(on_drive, drive):
    ram = ("bdev_malloc_create", {"name": "ram", "block_size": 4096, "num_blocks": 4096})
    target = on_drive(*holdable(drive), ram, device="bdev:held")
    target.rpc("bbtarget_set_reactor", budget_us=1_000_000)
    offsets = range(0, 16 * PIECE, PIECE)
    with Host(export(target, "sick")) as sick, Host(export(target, "well", "--base", "ram")) as well:
        for offset in offsets:
            sick.write(offset, b"s" * PIECE)
        hold(target, "drive")
        reads = [sick.start(READ, offset, PIECE) for offset in offsets]
        assert sum(sick.io.status(each) != 0 for each in reads) >= len(reads) - 2
        assert sick.io.status(sick.start(WRITE, 0, PIECE, b"n" * PIECE)) != 0

        # These wait in the buffers that the failed reads have given back.
        hold(target, "well")
        writes = [well.start(WRITE, offset, PIECE, b"w" * PIECE) for offset in offsets]
        with ThreadPoolExecutor(1) as pool:
            statuses = pool.submit(lambda: [well.io.status(each) for each in writes])
            wait_until(lambda: target.jobs()["well"]["queued"] >= len(writes) - 2, "the writes' data")
            release(target, "drive")
            release(target, "well")
            assert not any(statuses.result())
        assert all(well.read(offset, PIECE) == b"w" * PIECE for offset in offsets)
    stop_sick(target)


def test_sigterm_stops_a_target_whose_drive_has_yet_to_be_timed_out(on_drive, drive):
    target = on_drive()
    with Host(export(target, "a")) as host:
        host.write(0, bytes(PIECE))
        drive.hang(target, "all")
        host.start(READ, 0, PIECE)
        with target.popen("mkdir /bb/d"):
            wait_until(lambda: target.status()["health"] != "ok", "the drive to be missed")
            stop_sick(target)
    assert HANGS in target.log


@pytest.mark.parametrize("during", ["examination", "probe", "mount's write", "mount's flush"])
def test_a_hang_at_the_start_fails_it_by_name(on_drive, drive, scratch, during):
    target = on_drive()
    target.run("echo kept >/bb/f")
    target.stop()
    calls = []
    if during == "examination":
        drive.delays |= {"avg_read_latency": HOUR_US, "p99_read_latency": HOUR_US}
    else:
        io_type = "read" if during == "probe" else during.split()[1]
        calls = [
            ("bdev_wait_for_examine", {}),
            ("bdev_error_inject_error", drive.error(io_type, "pending", 9)),
        ]
    bdev_config(scratch / "config", *drive.calls, *calls)
    assert target.spawn().wait(40, check=False).returncode == 1 and HANGS in target.log, target.log
    bdev_config(scratch / "config", *Drive(scratch).calls)
    assert target.start().run("cat /bb/f").stdout == "kept\n"


def test_a_slow_drive_with_a_deep_queue_is_not_timed_out(make_target):
    target = make_target("--device-timeout", "2", "--device-speed", "1GiB/s", reactors=2)
    target.rpc("bbtarget_set_reactor", budget_us=10_000_000)
    target.bbctl("set-device-speed", "1GiB/s,op=50ms")
    load = {"filename": "/bb/f", "rw": "write", "bs": "64k", "size": "4m", "iodepth": 64}
    with target.start_fio(load) as fio:
        # So many take 3 s.
        wait_until(lambda: sum(r["in_flight"] for r in target.rpc("bbtarget_get_reactors")) > 60, "a queue")
        fio.wait()
    assert target.status()["health"] == "ok"


def test_time_for_which_the_target_was_stopped_is_not_held_against_its_drive(on_drive, drive):
    target = on_drive()
    target.run("seq 10000 >/bb/f")
    drive.delay(target, "read", 1_500_000)
    with target.popen("tail -1 /bb/f") as reader:
        await_health(target, "stalled")
        target.process.signal(signal.SIGSTOP)
        time.sleep(3.5)
        target.process.signal(signal.SIGCONT)
        drive.delay(target, "read", 0)
        assert reader.wait().stdout == "10000\n"
    assert target.status()["health"] == "ok"
