"""A load that fio makes, and the targets that the suites share."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..fio import Fio, Options
from ..process import Word
from ..target import Target
from .rig import Rig

KIB = 1 << 10
MIB = 1 << 20
RAM_TARGET = "bbtarget"  # its key in the rig


def device_bytes(rig: Rig) -> int:
    """Two sides may each have a file, and writes go to fresh blocks."""
    return 3 * rig.working_set_bytes + 256 * MIB


def new_target(rig: Rig, *options: Word, device: Word = "", idle: str = "spin") -> Target:
    devices = [device or f"ram:{device_bytes(rig)}"]
    return Target(
        rig.build, *options, *rig.target_options, devices=devices, idle=idle, cores=[rig.target_cpu]
    )


def ram_target(rig: Rig) -> Target:
    return rig.server(RAM_TARGET, lambda: new_target(rig))


def preloaded(target: Target) -> Mapping[str, Word]:
    return {**target.env(), "LD_PRELOAD": target.build.preload}


@dataclass(frozen=True)
class Load:
    pattern: str  # fio and spdk_nvme_perf have the same words for these
    size_bytes: int
    depth: int = 1

    @property
    def large(self) -> bool:
        return self.size_bytes >= MIB

    @property
    def unit(self) -> str:
        return "MiB/s" if self.large else "IOPS"

    @property
    def title(self) -> str:
        size = (
            "1 MiB" if self.large else "4 KiB" if self.size_bytes == 4 * KIB else f"{self.size_bytes:,}-byte"
        )
        depth = f", depth {self.depth}" if self.depth > 1 else ""
        return f"{size} {self.pattern.replace('rand', 'random ')}{depth}"

    def figure(self, ios_per_sec: float) -> float:
        return ios_per_sec * self.size_bytes / MIB if self.large else ios_per_sec

    def job(self, rig: Rig, filename: str | Path = "/bb/bench") -> Options:
        return {
            "filename": filename,
            "size": rig.working_set_bytes,
            # A new, fully written file each time, so that no case depends on those before it.
            "overwrite": 1,
            "unlink": 1,
            "fallocate": "none",
            "rw": self.pattern,
            "bs": self.size_bytes,
            "iodepth": self.depth,
            "time_based": 1,
            "runtime": rig.seconds,
            "ramp_time": rig.warm_up_seconds,
            "thread": 1,
            # Work that spdk_nvme_perf does not do either, or does far more cheaply.
            "norandommap": 1,
            "scramble_buffers": 0,
            "gtod_reduce": 1,
            **rig.fio_options,
        }

    def run(self, rig: Rig, *jobs: Options, **how: Any) -> float:
        """The figure of all the jobs together. `how` is for Fio."""
        with Fio(rig.build, jobs, cpu=rig.client_cpu, **how) as fio:
            results = fio.wait(rig.seconds + rig.warm_up_seconds + 120).jobs
        return self.figure(sum(each.read.ios_per_sec + each.write.ios_per_sec for each in results))

    def by_engine(self, rig: Rig, target: Target | None = None) -> float:
        engine = {"ioengine": f"external:{rig.build.engine}"}
        return self.run(rig, {**engine, **self.job(rig)}, env=(target or ram_target(rig)).env())

    def by_preload(self, rig: Rig, target: Target | None = None) -> float:
        return self.run(rig, {"ioengine": "psync", **self.job(rig)}, env=preloaded(target or ram_target(rig)))


# The cases that are set beside other servers.
READ_1M = Load("read", MIB, 8)
WRITE_1M = Load("write", MIB, 8)
READ_4K_D1 = Load("randread", 4 * KIB)
READ_4K_D32 = Load("randread", 4 * KIB, 32)
WRITE_4K_D32 = Load("randwrite", 4 * KIB, 32)
