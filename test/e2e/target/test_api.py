"""The client core through bbio.h; api_check.c has the checks."""

import pytest

from bbperf.process import run, wait_until


@pytest.mark.parametrize("reactors", [1, 2])
@pytest.mark.parametrize("mode", ["threads", "deep-queue", "handles"])
def test_the_c_api(make_target, build, mode, reactors):
    target = make_target(reactors=reactors)
    run([build.root / "test/api_check", mode], env=target.env())
    wait_until(
        lambda: target.status()["clients"] == target.status()["open_files"] == 0, "the client to leave"
    )
    assert target.status()["fabric_bytes"] > 0 == target.status()["control_bytes"]
