"""Fixtures for the tests in the guest of boot.sh. Emulation is slow, so they move little data."""

import contextlib
from pathlib import Path

import pytest
from guest import ADDRESS, DRIVE

from bbperf.build import Build
from bbperf.target import Target


class PatientTarget(Target):
    """On a busy machine, an emulated start or stop can take a minute."""

    def start(self, timeout=600):
        return super().start(timeout)

    def stop(self, timeout=600):
        super().stop(timeout)


def pytest_collection_finish():
    # The tests erase a drive and disconnect every NVMe-oF controller.
    if "bbtarget_test_guest" not in Path("/proc/cmdline").read_text():
        pytest.exit("test/vm runs only in its own guest; use make test-vm", 2)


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
        options += ("--auth", "none") if verbs else ()
        target = PatientTarget(Build(), *options, idle="sleep", **how)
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
