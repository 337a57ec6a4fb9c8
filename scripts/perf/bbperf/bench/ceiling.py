"""
The fio engine on a RAM device, beside stock SPDK serving raw blocks from one.

On a machine with no hugepages reserved, stock SPDK runs on 4 KiB pages, while bbtarget's RAM device can still
get transparent ones. Reserve 3 GiB of hugepages to take that difference away.
"""

from dataclasses import dataclass

from ..fio import Options
from ..nvmf import StockTarget
from ..target import Target
from .comparison import Comparison, Rig

KIB = 1 << 10
MIB = 1 << 20

# The fastest of the settings tried: whole 1 MiB commands with no copy to the bdev, and small writes in the
# command itself.
LARGE_TRANSPORT = {"max_io_size": MIB, "zcopy": True}
SMALL_TRANSPORT = {"in_capsule_data_size": 4 * KIB}


@dataclass(frozen=True)
class Load:
    pattern: str  # fio and spdk_nvme_perf have the same words for these
    size_bytes: int
    depth: int

    @property
    def large(self) -> bool:
        return self.size_bytes >= MIB

    def figure(self, ios_per_sec: float) -> float:
        return ios_per_sec * self.size_bytes / MIB if self.large else ios_per_sec

    def ours(self, rig: Rig) -> float:
        # Writes go to fresh blocks, so the device is larger than the file.
        device = f"ram:{2 * rig.working_set_bytes + 256 * MIB}"
        target = rig.server(
            "bbtarget",
            lambda: Target(rig.build, *rig.target_options, devices=[device], cores=[rig.target_cpu]),
        )
        job: Options = {
            "filename": "/bb/bench",
            "size": rig.working_set_bytes,
            # A new, fully written file each time, so that no case depends on those before it.
            "overwrite": 1,
            "unlink": 1,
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
        (result,) = target.fio(job, cpu=rig.client_cpu, timeout=rig.seconds + rig.warm_up_seconds + 120).jobs
        return self.figure(result.read.ios_per_sec + result.write.ios_per_sec)

    def stock(self, rig: Rig) -> float:
        transport = LARGE_TRANSPORT if self.large else SMALL_TRANSPORT
        target = rig.server(
            ("nvmf_tgt", self.large),
            lambda: StockTarget(rig.build, rig.working_set_bytes, transport, cores=[rig.target_cpu]),
        )
        return self.figure(
            target.perf(
                self.pattern, self.size_bytes, self.depth, rig.seconds, rig.warm_up_seconds, rig.client_cpu
            )
        )


def _compare(name: str, title: str, load: Load, goal: float) -> Comparison:
    unit = "MiB/s" if load.large else "IOPS"
    return Comparison(name, f"{title}, depth {load.depth}", unit, load.ours, load.stock, "stock SPDK", goal)


COMPARISONS = [
    _compare("read-1m", "1 MiB read", Load("read", MIB, 8), goal=0.7),
    _compare("write-1m", "1 MiB write", Load("write", MIB, 8), goal=0.7),
    _compare("read-4k-d1", "4 KiB random read", Load("randread", 4 * KIB, 1), goal=0.9),
    _compare("read-4k-d32", "4 KiB random read", Load("randread", 4 * KIB, 32), goal=0.8),
    _compare("write-4k-d32", "4 KiB random write", Load("randwrite", 4 * KIB, 32), goal=0.6),
]
