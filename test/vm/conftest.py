"""Fixtures for the tests that run inside the guest of boot.sh. Emulation is slow, so they move little data."""

import contextlib
from pathlib import Path

import pytest
from guest import ADDRESS, DRIVE

from bbperf.build import Build
from bbperf.target import Target


@pytest.fixture(scope="session")
def drive():
    """The address of the NVMe drive, handed to VFIO."""
    Path(f"/sys/bus/pci/devices/{DRIVE}/driver_override").write_text("vfio-pci")
    Path("/sys/bus/pci/drivers_probe").write_text(DRIVE)
    return DRIVE


@pytest.fixture
def make_target():
    """make_target(*options, verbs=False, start=True, **how): a Target, which must stop cleanly afterwards."""
    targets = []

    def make(*options, verbs=False, start=True, **how):
        target = Target(Build(), *options, *(["--auth", "none"] if verbs else []), idle="sleep", **how)
        if verbs:
            target.address = f"{ADDRESS}:0"
        targets.append(target)
        cleanup.callback(target.close)
        return target.start() if start else target

    with contextlib.ExitStack() as cleanup:
        yield make
        for target in targets:
            print(target.log)
            if target.running:
                target.stop()
