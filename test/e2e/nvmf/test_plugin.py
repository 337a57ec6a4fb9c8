"""bdev_fairshare_create."""

import json

import pytest
from exporting import MIB, PIECE, add_base, export, export_words, stall

from bbctl.rpc import RpcError
from bbperf.nvme_host import BLOCK, Host, Refused
from bbperf.process import run, wait_until
from bbperf.spdk import Application


def names(target):
    return {bdev["name"] for bdev in target.rpc("bdev_get_bdevs")}


def test_parts_of_one_base_are_apart(target):
    first = export(target, "a", kind="fairshare")
    second = export(target, "b", "--offset", "32M", kind="fairshare")
    with Host(first) as a, Host(second) as b:
        a.write(0, b"a" * BLOCK)
        b.write(0, b"b" * BLOCK)
        b.unmap(BLOCK, 32 * MIB - BLOCK)
        assert (a.read(0, BLOCK), b.read(0, BLOCK)) == (b"a" * BLOCK, b"b" * BLOCK)
        with pytest.raises(Refused):
            a.read(32 * MIB, BLOCK)


def test_removing_the_base_removes_what_stands_on_it(target):
    with Host(export(target, "a", kind="fairshare")) as a, Host(export(target, "b", kind="fairshare")) as b:
        reads = stall(target, "a", a)
        target.rpc("bdev_malloc_delete", name="base")
        a.io.status(reads[-1])
        with pytest.raises(Refused):
            b.read(0, BLOCK)
    assert not names(target) & {"a", "b", "base"}
    target.bbctl("unexport", "a")


def test_the_base_is_claimed_until_the_last_has_gone(target):
    add_base(target)
    for name in "ab":
        assert target.rpc("bdev_fairshare_create", name=name, base_bdev_name="base", job=name) == name
    for name in "ab":
        assert target.rpc("bdev_get_bdevs", name="base")[0]["claimed"]
        target.rpc("bdev_fairshare_delete", name=name)
    assert not target.rpc("bdev_get_bdevs", name="base")[0]["claimed"]


def test_an_error_of_the_base_reaches_the_host(target):
    add_base(target)
    target.rpc("bdev_error_create", base_name="base")
    with Host(export(target, "a", "--base", "EE_base")) as host:
        target.rpc("bdev_error_inject_error", name="EE_base", io_type="write", error_type="failure", num=1)
        with pytest.raises(Refused):
            host.write(0, bytes(BLOCK))
        host.write(0, bytes(BLOCK))
    assert target.jobs()["a"]["write_bytes"] == BLOCK


def test_commands_wait_when_spdk_runs_out_of_io_descriptors(make_target, scratch):
    call = {"method": "bdev_set_options", "params": {"bdev_io_pool_size": 63, "bdev_io_cache_size": 1}}
    (scratch / "few.json").write_text(json.dumps({"subsystems": [{"subsystem": "bdev", "config": [call]}]}))
    target = make_target("--json", scratch / "few.json")
    with Host(export(target, "a", kind="fairshare")) as host:
        host.write(0, b"m" * PIECE)
        # These take nearly all, and each needs a second for the base.
        reads = stall(target, "a", host, depth=58)
        target.bbctl("set-job", "a", "--cap", "0")
        assert [host.io.status(each) for each in reads] == [0] * len(reads)
        assert all(host.io.incoming[each] == b"m" * PIECE for each in reads)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"base_bdev_name": "missing"}, 'there is no bdev "missing"'),
        ({"base_bdev_name": "bbram0"}, '"bbram0" is in use'),
        ({"name": "bbram0"}, 'there is a bdev "bbram0" already'),
        ({"offset_bytes": 100}, "whole blocks within it"),
        ({"offset_bytes": MIB, "size_bytes": 64 * MIB}, "whole blocks within it"),
        ({"job": ""}, "job"),
    ],
)
def test_bad_parameters_are_named_and_leave_nothing(shared_target, params, message):
    add_base(shared_target)
    with pytest.raises(RpcError, match=message):
        shared_target.rpc(
            "bdev_fairshare_create", **{"name": "a", "base_bdev_name": "base", "job": "j", **params}
        )
    wait_until(lambda: not shared_target.rpc("bdev_get_bdevs", name="base")[0]["claimed"], "the claim to end")
    shared_target.rpc("bdev_malloc_delete", name="base")


def test_only_its_own_bdevs_are_deleted(shared_target):
    with pytest.raises(RpcError, match='no fairshare bdev "bbram0"'):
        shared_target.rpc("bdev_fairshare_delete", name="bbram0")


def test_it_runs_in_another_spdk_application(build):
    class Other(Application):
        def command(self):
            return [build.root / "test/plugin_tgt", "--no-huge", "--no-pci", "-s", 768]

        def is_ready(self):
            return self.rpc("framework_wait_init")

    with Other() as other:
        add_base(other)
        disk = run([build.bbctl, "-s", other.socket, "--json", *export_words("a", "--base", "base")]).stdout
        with Host(json.loads(disk)) as host:
            host.write(0, bytes(PIECE))
            assert [job["write_bytes"] for job in other.rpc("fairshare_get_jobs")] == [PIECE]
            other.stop()
