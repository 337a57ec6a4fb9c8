"""
The burst model of Xie et al., "Characterizing Output Bottlenecks in a Supercomputer": a program computes for
C, then writes W into a buffer of M, which drains at S.
"""

import os
import statistics
import sys
import time
from dataclasses import dataclass

from ..build import Build
from ..sharing.results import Row
from ..slow_store import SlowStore
from ..target import Target

MIB = 1 << 20
DEVICE_MIB_PER_SEC = 50
TOLERANCE = 0.1

# Prints how long each burst took.
PROGRAM = """
import os, sys, time
rounds, burst_mib, compute_sec = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
data = os.urandom(1 << 20)
for index in range(rounds):
    time.sleep(compute_sec if index > 0 else 0)
    began = time.monotonic()
    with open(f"/bb/c/checkpoint-{index}", "wb", buffering=0) as file:
        for _ in range(burst_mib):
            file.write(data)
    print(time.monotonic() - began)
"""


@dataclass(frozen=True)
class Case:
    name: str
    burst_mib: int
    compute_sec: float
    buffer_mib: int

    def stall_sec(self, drain_mib_per_sec: float) -> float:
        """For each round, once it is steady."""
        if self.burst_mib / self.compute_sec <= drain_mib_per_sec:
            return max(self.burst_mib - self.buffer_mib, 0) / drain_mib_per_sec
        return (self.burst_mib - drain_mib_per_sec * self.compute_sec) / drain_mib_per_sec


def absorption_rate(store: SlowStore, size_mib: int) -> float:
    """S, in MiB/s: what a program gets that writes to the store itself. It is less than the device's rate."""
    data = os.urandom(MIB)
    with open(store.path / "direct", "wb", buffering=0) as file:
        began = time.monotonic()
        for _ in range(size_mib):
            file.write(data)
        os.fsync(file.fileno())
        seconds = time.monotonic() - began
    store.target.run("rm /bb/direct")
    return size_mib / seconds


def burst_seconds(store: SlowStore, case: Case, rounds: int) -> float:
    """The first round is left out, since it finds the buffer empty."""
    devices = [f"ram:{case.buffer_mib * 2 + 32}M"]
    with Target(Build(), "--backing", store.path, devices=devices, idle="sleep") as target:
        target.bbstage("cache", store.path, "/bb/c")
        target.rpc("bbtarget_set_quota", directory="c", limit_bytes=case.buffer_mib * MIB)
        words = [str(each) for each in (rounds + 1, case.burst_mib, case.compute_sec)]
        seconds = target.run([sys.executable, "-c", PROGRAM, *words], timeout=600).stdout.split()
        target.bbstage("uncache", "/bb/c")
    store.target.run("rm /bb/checkpoint-*")
    return statistics.mean(map(float, seconds[1:]))


def measure(rounds: int, shrink: int) -> list[Row]:
    def case(name: str, burst_mib: int, compute_sec: float) -> Case:
        return Case(name, max(burst_mib // shrink, 1), compute_sec / shrink, max(64 // shrink, 1))

    cases = [
        case("The burst fits", 48, 1.5),
        case("The burst exceeds the buffer", 160, 4.4),
        case("Bursts outrun the drain", 128, 0.6),
    ]
    size = f"{max(each.burst_mib for each in cases) * (rounds + 1) * 9 // 8 + 32}M"
    rows = []
    with SlowStore(Build(), size=size, speed=f"{DEVICE_MIB_PER_SEC}MiB/s") as store:
        rate = absorption_rate(store, cases[1].burst_mib)
        rows.append(Row("The backing store alone: S", "", "", f"{rate:.1f} MiB/s"))
        for each in cases:
            model, measured = each.stall_sec(rate), burst_seconds(store, each, rounds)
            title = f"{each.name}: W {each.burst_mib} MiB, C {each.compute_sec:g} s, M {each.buffer_mib} MiB"
            if model == 0:
                direct = each.burst_mib / rate
                text = f"{measured:.2f} s to write, against {direct:.2f} s with no buffer"
                rows.append(Row(title, "no stall", "", text))
            else:
                error = measured / model - 1
                text = f"{measured:.2f} s ({error:+.1%})"
                rows.append(
                    Row(title, f"stall of {model:.2f} s", "within 10 %", text, abs(error) <= TOLERANCE)
                )
    return rows
