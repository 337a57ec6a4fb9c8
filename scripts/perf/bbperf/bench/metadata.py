"""Metadata calls of one process under the preload: beside the bare fabric, and in a large directory."""

import re
from functools import partial
from pathlib import Path

from ..process import Command, run
from ..target import Target
from .comparison import Comparison, Measure, Unavailable
from .load import KIB, MIB, new_target, ram_target
from .rig import Rig

NS_PER_US = 1000
# Each size has a target of its own, since a store keeps all its names in one table. This holds the largest.
DEVICE_BYTES_PER_FILE = 7000
SMALL, MEDIUM, LARGE = 1000, 100_000, 1_000_000


def target_for(files: int, rig: Rig) -> Target:
    size_bytes = max(files, MEDIUM) * DEVICE_BYTES_PER_FILE
    available_kib = int(re.findall(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[0])
    if available_kib * KIB < 1.5 * size_bytes:
        raise Unavailable(f"needs {1.5 * size_bytes / 1e9:.1f} GB of free memory")
    return new_target(rig, device=f"ram:{size_bytes // MIB}M")


def call_us(call: str, files: int, rig: Rig) -> float:
    target = rig.server(("files", files), lambda: target_for(files, rig))
    if target.run(["mkdir", "/bb/files"], check=False).returncode == 0:
        run([rig.build.root / "test/fill_directory", target.address, "/files", files], timeout=600)
    command: Command = [
        "env",
        "-C",
        "/bb/files",
        rig.build.root / "test/metadata_cost",
        call,
        files,
        rig.seconds,
    ]
    return float(target.run(command, cpu=rig.client_cpu, timeout=rig.seconds + 120).stdout) / NS_PER_US


def library_create_us(rig: Rig) -> float:
    target = rig.server(("files", SMALL), lambda: target_for(SMALL, rig))
    command: Command = [rig.build.root / "test/create_cost", rig.seconds]
    took = run(command, env=target.env(), cpu=rig.client_cpu, timeout=rig.seconds + 120)
    return float(took.stdout) / NS_PER_US


def round_trip_us(rig: Rig) -> float:
    endpoint = ram_target(rig).status()["endpoint"]
    rig.freeze_servers()
    command: Command = [
        rig.build.root / "test/round_trip",
        rig.target_cpu,
        rig.client_cpu,
        rig.seconds,
        endpoint,
    ]
    return float(run(command, timeout=rig.seconds + 120).stdout) / NS_PER_US


def _beside_fabric(name: str, title: str, ours: Measure, trips: float) -> Comparison:
    return Comparison(f"trips-{name}", title, "us", ours, round_trip_us, "a round trip", trips, at_most=True)


def _in_million(call: str) -> Comparison:
    sides = partial(call_us, call, LARGE), partial(call_us, call, MEDIUM)
    return Comparison(
        f"million-{call}", f"{call}, a million files", "us", *sides, "100,000", 0.9, less_is_better=True
    )


COMPARISONS = [
    _beside_fabric("stat", "stat", partial(call_us, "stat", SMALL), 1.5),
    _beside_fabric("create", "create and close", partial(call_us, "create", SMALL), 3),
    _beside_fabric("create-library", "create and close, by bbio.h", library_create_us, 3),
    *map(_in_million, ["create", "stat", "rename", "unlink", "list"]),
]
