"""What holds for a job's bdev of either kind, as an NVMe/TCP host sees it."""

import os
import time

import pytest
from exporting import KIB, MIB, PIECE, add_base, export, stall

from bbperf.nvme_host import ABORTED, BLOCK, READ, WRITE, Host, Refused
from bbperf.process import wait_until

pytestmark = pytest.mark.parametrize("kind", ["bbfs", "fairshare"])


def test_data_comes_back_on_every_reactor_and_counts_to_the_job(make_target, kind):
    target = make_target(reactors=2)
    disk = export(target, "a", "--job", "j", kind=kind)
    with Host(disk) as first:
        data = os.urandom(16 * PIECE)
        before = target.jobs()["j"]
        writes = [first.start(WRITE, at, PIECE, data[at : at + PIECE]) for at in range(0, len(data), PIECE)]
        assert [first.io.status(each) for each in writes] == [0] * 16
        with Host(disk) as second:
            for host in (first, second):
                assert b"".join(host.read(at, PIECE) for at in range(0, len(data), PIECE)) == data
                assert host.read(3 * BLOCK, BLOCK) == data[3 * BLOCK : 4 * BLOCK]
    after = target.jobs()["j"]
    assert after["write_bytes"] == len(data)
    assert after["read_bytes"] - before["read_bytes"] == 2 * (len(data) + BLOCK)


def test_every_kind_of_command_is_charged(target, kind):
    with Host(export(target, "a", kind=kind)) as host:
        host.write(0, b"x" * PIECE)

        def charged(action, key):
            before = target.jobs()["a"][key]
            action()
            return target.jobs()["a"][key] - before

        assert charged(lambda: host.compare(0, b"x" * BLOCK), "read_bytes") == BLOCK
        assert charged(lambda: host.write_zeroes(BLOCK, MIB), "write_bytes") == MIB
        assert host.read(0, 2 * BLOCK) == b"x" * BLOCK + bytes(BLOCK)
        with pytest.raises(Refused):
            host.compare(BLOCK, b"x" * BLOCK)
        assert charged(host.flush, "ops") == 1
        if kind == "fairshare":
            assert charged(lambda: host.unmap(0, 32 * MIB), "ops") == 2
            assert host.read(0, BLOCK) == bytes(BLOCK)


def test_a_cap_holds_and_is_lifted_under_load(target, kind):
    with Host(export(target, "a", kind=kind)) as host:
        target.bbctl("set-job", "a", "--cap", "1MiB/s")
        before, began = target.jobs()["a"]["read_bytes"], time.monotonic()
        reads = [host.start(READ, 0, PIECE) for _ in range(60)]
        assert host.io.status(reads[3]) == 0
        served = target.jobs()["a"]["read_bytes"] - before
        assert served <= (time.monotonic() - began) * MIB + 3 * PIECE
        target.bbctl("set-job", "a", "--cap", "0")
        assert [host.io.status(each) for each in reads] == [0] * 60


def test_a_floor_holds_beside_a_job_ten_thousand_times_larger(make_target, kind):
    target = make_target("--device-speed", "16MiB/s")
    add_base(target)
    target.rpc("bdev_set_qos_limit", name="base", rw_mbytes_per_sec=16)
    target.rpc("fairshare_set_costs", read_bytes_per_sec=16 * MIB, write_bytes_per_sec=16 * MIB)
    with Host(export(target, "small", kind=kind)) as small, Host(export(target, "large", kind=kind)) as large:
        for host in (small, large):
            host.write(0, b"x" * PIECE)
        target.rpc("fairshare_set_job", id="large", user="both", size=10000)
        target.rpc("fairshare_set_job", id="small", user="both", floor_bytes_per_sec=6 * MIB)
        # A cap on their user holds both until they have a backlog.
        target.rpc("fairshare_set_limit", level="user", name="both", cap_bytes_per_sec=1)
        target.rpc("fairshare_get_policy")
        reads = [[host.start(READ, 0, PIECE) for _ in range(60)] for host in (small, large)]
        wait_until(lambda: min(job["queued"] for job in target.jobs().values()) >= 57, "the reads to be held")
        before = target.jobs()["small"]["read_bytes"]
        target.rpc("fairshare_set_limit", level="user", name="both", cap_bytes_per_sec=0)
        assert large.io.status(reads[1][40]) == 0
        # Its floor is worth 24 reads by now, and its share none.
        assert target.jobs()["small"]["read_bytes"] - before >= 12 * PIECE


def test_a_throttled_host_keeps_alive_and_aborts_and_harms_no_other(target, kind):
    with Host(export(target, "slow", kind=kind)) as slow, Host(export(target, "other", kind=kind)) as other:
        reads = stall(target, "slow", slow)
        slow.keep_alive()
        queued = target.jobs()["slow"]["queued"]
        assert slow.abort(reads[-1])
        assert slow.io.status(reads[-1]) == ABORTED
        assert target.jobs()["slow"]["queued"] == queued - 1
        other.write(0, b"o" * PIECE)
        assert other.read(0, PIECE) == b"o" * PIECE


def test_a_reset_ends_only_its_own_hosts_commands(target, kind):
    with Host(export(target, "a", kind=kind)) as host, Host(export(target, "b", kind=kind)) as other:
        stall(target, "a", host)
        reads = stall(target, "b", other)
        host.reset()
        wait_until(lambda: target.jobs()["a"]["queued"] == 0, "the reset")
        target.bbctl("set-job", "b", "--cap", "0")
        assert [other.io.status(each) for each in reads] == [0] * len(reads)


def test_the_commands_of_a_host_that_vanished_drain_and_it_comes_back(target, kind):
    disk = export(target, "a", kind=kind)
    with Host(disk) as host:
        host.write(0, b"k" * BLOCK)
        stall(target, "a", host)
    target.bbctl("set-job", "a", "--cap", "16MiB/s")
    wait_until(lambda: not target.rpc("nvmf_subsystem_get_controllers", nqn=disk["nqn"]), "the disconnect")
    with Host(disk) as host:
        assert host.read(0, BLOCK) == b"k" * BLOCK


def test_unexport_does_not_wait_for_a_cap(target, kind):
    with Host(export(target, "a", kind=kind)) as host:
        stall(target, "a", host)
        target.bbctl("unexport", "a")
    assert target.bbctl("--json", "bdevs").stdout.strip() == "[]"
    assert not target.jobs()["a"]["active"]
    target.bbctl("delete-job", "a")
    with Host(export(target, "a", kind=kind)) as host:
        host.read(0, BLOCK)


def test_the_target_stops_cleanly_under_a_throttled_host(make_target, kind):
    target = make_target(reactors=2)
    with Host(export(target, "a", kind=kind)) as host:
        reads = stall(target, "a", host)
        target.stop()
        with pytest.raises(ConnectionError):
            while True:
                host.io.receive()
        # An error would reach the host's file system, where a lost connection only makes it try again.
        assert all(host.io.ended.get(each, (0,))[0] == 0 for each in reads)


def test_a_saved_configuration_brings_it_back(make_target, scratch, kind):
    target = make_target("--size", "128M", devices=[scratch / "device"], reactors=2)
    disk = export(target, "a", kind=kind)
    target.bbctl("set-job", "a", "--cap", "100MiB/s")
    with Host(disk) as host:
        host.write(MIB, b"s" * PIECE)
    (before,) = target.rpc("bdev_get_bdevs", name="a")
    target.options += ["--json", target.save_config(scratch / "config.json")]
    target.kill()
    target.start()
    (after,) = target.rpc("bdev_get_bdevs", name="a")
    assert (after["uuid"], after["driver_specific"]) == (before["uuid"], before["driver_specific"])
    assert target.jobs()["a"]["cap_bytes_per_sec"] == 100 * MIB
    with Host(disk) as host:
        assert host.read(MIB, 4 * KIB) == (b"s" if kind == "bbfs" else b"\0") * 4 * KIB
