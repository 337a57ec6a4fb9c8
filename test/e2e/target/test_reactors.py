"""The reactors and their RPC methods."""

import itertools
import json

import pytest

from bbctl.rpc import RpcError

VERIFIED = {
    "filename": "/bb/f",
    "rw": "randwrite",
    "bsrange": "4k-1m",
    "iodepth": 16,
    "size": "64m",
    "verify": "crc32c",
}


def test_both_reactors_serve_one_client_unless_it_keeps_to_one(make_target):
    target = make_target(reactors=2)
    target.fio(VERIFIED, env={"BBIO_REACTORS": 1})
    assert sorted(each["write_bytes"] > 0 for each in target.rpc("bbtarget_get_reactors")) == [False, True]
    before = target.rpc("bbtarget_get_reactors")
    target.fio(VERIFIED)
    for old, new in zip(before, target.rpc("bbtarget_get_reactors"), strict=True):
        assert new["read_bytes"] > old["read_bytes"] + (16 << 20)
        assert new["write_bytes"] > old["write_bytes"] + (16 << 20)


def test_reactors_are_tuned_under_load_with_no_harm_to_the_data(make_target):
    target = make_target("--device-speed", "200MiB/s", reactors=2)
    changes = itertools.cycle([(1, 1, "sleep"), (1024, 100000, "sleep"), (7, 500, "spin")])
    with target.start_fio({**VERIFIED, "loops": 2}) as fio:
        while fio.returncode is None:
            batch, budget_us, idle = next(changes)
            target.rpc("bbtarget_set_reactor", batch=batch, budget_us=budget_us, idle=idle)
            for each in target.rpc("bbtarget_get_reactors"):
                assert (each["batch"], each["budget_us"], each["idle"]) == (batch, budget_us, idle)
        assert fio.wait().jobs[0].read.bytes > 100 << 20


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"batch": 0}, "batch"),
        ({"batch": "9"}, "batch"),
        ({"batch": 9, "idle": "nap"}, "nap"),
        ({"batch": 9, "core": 999}, "core 999"),
        ({"batch": 9, "bacth": 9}, "bacth"),
        ({"batch": 9, "budget_us": -1}, "budget_us"),
    ],
)
def test_a_bad_parameter_is_named_and_changes_nothing(shared_target, params, named):
    with pytest.raises(RpcError, match=named):
        shared_target.rpc("bbtarget_set_reactor", **params)
    assert shared_target.rpc("bbtarget_get_reactors")[0]["batch"] != 9


def test_settings_survive_save_config(make_target, scratch):
    target = make_target("--device-speed", "1GiB/s", reactors=2)
    core = target.rpc("bbtarget_get_reactors")[1]["core"]
    target.rpc("bbtarget_set_reactor", core=core, batch=5, budget_us=777)
    target.rpc("fairshare_set_policy", policy="user-fair")
    names = [each["subsystem"] for each in target.rpc("framework_get_subsystems")]
    saved = [{"subsystem": name, "config": target.rpc("framework_get_config", name=name)} for name in names]
    (scratch / "config").write_text(json.dumps({"subsystems": saved}))
    target.options += ["--json", scratch / "config"]
    reactors = target.restart().rpc("bbtarget_get_reactors")
    assert [(each["batch"], each["budget_us"]) for each in reactors] == [(32, 777), (5, 777)]
    assert target.rpc("fairshare_get_policy")["policy"] == "user-fair"
