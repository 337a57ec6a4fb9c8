"""A file as the device: on a disk, beside durable writes to that disk, and in /dev/shm, beside RAM."""

import tempfile
from functools import partial
from pathlib import Path

from ..target import Target
from .comparison import Comparison
from .load import KIB, MIB, READ_1M, WRITE_1M, Load, device_bytes, new_target
from .rig import Rig

SHARED_MEMORY = Path("/dev/shm")


def file_target(rig: Rig, place: Path) -> Target:
    def make() -> Target:
        device = Path(rig.enter_context(tempfile.TemporaryDirectory(prefix="bb-", dir=place))) / "device"
        # Written in full, as the rival's file is: a first write to a block also costs the local file system a
        # commit of its own.
        with device.open("wb") as file:
            for _ in range(device_bytes(rig) // MIB):
                file.write(bytes(MIB))
        return new_target(rig, device=device)

    return rig.server(place, make)


def on_disk(load: Load, rig: Rig) -> float:
    return load.by_preload(rig, file_target(rig, rig.disk))


def straight_to_disk(load: Load, rig: Rig) -> float:
    rig.freeze_servers()
    with tempfile.TemporaryDirectory(prefix="bb-", dir=rig.disk) as name:
        return load.run(rig, {"ioengine": "psync", "fdatasync": 1, **load.job(rig, Path(name) / "file")})


def in_shared_memory(load: Load, rig: Rig) -> float:
    return load.by_engine(rig, file_target(rig, SHARED_MEMORY))


def _disk(name: str, load: Load) -> Comparison:
    sides = partial(on_disk, load), partial(straight_to_disk, load)
    return Comparison(name, f"psync {load.title}, on a disk", load.unit, *sides, "fdatasync", 0.7)


def _shm(name: str, load: Load) -> Comparison:
    sides = partial(in_shared_memory, load), load.by_engine
    return Comparison(name, f"{load.title}, in /dev/shm", load.unit, *sides, "a RAM device", 0.7)


COMPARISONS = [
    _disk("disk-4k", Load("write", 4 * KIB)),
    _disk("disk-47008", Load("write", 47008)),
    _shm("shm-read", READ_1M),
    _shm("shm-write", WRITE_1M),
]
