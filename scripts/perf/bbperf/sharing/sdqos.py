"""The experiments of the SDQoS paper. Each takes the seconds that it is to measure for."""

import time

from .results import Result, Row
from .stage import MIB, Job, stage

# The paper's desired bandwidths, scaled from its measured capacity to ours. Its 560 does not fit the device.
PAPER_CAPACITY = 535.82
DESIRES = ((480,), (240,), (320, 80), (240, 160), (400, 80))


def desired_bandwidths(seconds: int) -> Result:
    errors: dict[int, list[float]] = {1: [], 2: []}
    with stage("size-fair") as on:
        on.target.rpc("fairshare_set_options", claim_percent=90)
        # Without it the caps alone would do. By its size it is due nearly all of the device.
        giant = Job("giant", nodes=1000)
        on.start_fio([giant])
        on.wait_for([giant])
        capacity = on.watch(2).total
        for desires in DESIRES:
            rates = {f"wants{i}": int(d / PAPER_CAPACITY * capacity) for i, d in enumerate(desires)}
            jobs = [Job(name, fio={"bb_bandwidth": rate}) for name, rate in rates.items()]
            with on.start_fio(jobs):
                on.wait_for(jobs)
                record = on.watch(seconds)
            errors[len(desires)] += [abs(record.rate(name) / rate - 1) for name, rate in rates.items()]
    return Result(
        [
            Row(
                f"Desired bandwidths, {how}, beside a 1,000-node job",
                paper,
                "within 1 %",
                f"worst {max(errors[count]):.2%} off",
                max(errors[count]) < 0.01,
            )
            for count, how, paper in ((1, "singly", "4.4 to 9.2 % off"), (2, "in pairs", "8.0 to 9.7 % off"))
        ]
    )


def mixed_requests(seconds: int) -> Result:
    strided = Job("strided", fio={"rw": "write:64k", "bs": "64k"})
    small = Job("random", fio={"rw": "randwrite", "bs": "4k"})
    with stage("fifo", "400MiB/s,op=50us") as on:
        on.start_fio([strided, small])
        on.wait_for([strided, small])
        before = on.watch(seconds)
        on.target.rpc("fairshare_set_job", id=small.id, cap_bytes_per_sec=int(before.rate(small.id) / 4))
        time.sleep(0.5)
        after = on.watch(seconds)
    measured = (
        f"{before.total / MIB:.0f} to {after.total / MIB:.0f} MiB/s: {after.total / before.total - 1:+.0%}"
    )
    name = "64 KiB strided beside 4 KiB random, the latter capped to a quarter"
    return Result([Row(name, "total 22 % higher", "", measured)])


def overhead(seconds: int) -> Result:
    result = Result()
    devices = (("imitated device, 1 MiB", "400MiB/s", "1m", 16), ("RAM, 1 MiB", None, "1m", 8))
    for title, speed, size, depth in (*devices, ("RAM, 4 KiB", None, "4k", 64)):
        jobs = [Job(name, nodes, fio={"bs": size, "iodepth": depth}) for name, nodes in (("a", 4), ("b", 1))]
        totals = {"fifo": 0.0, "size-fair": 0.0}
        with stage("fifo", speed) as on:
            on.start_fio(jobs)
            on.wait_for(jobs, 2)
            # They take turns, so that the machine's moods fall on both.
            for _ in range(2 * seconds):
                for policy in totals:
                    on.target.rpc("fairshare_set_policy", policy=policy)
                    totals[policy] += on.watch(0.25, 0.25).total / (2 * seconds)
        ratio = totals["size-fair"] / totals["fifo"]
        measured = f"{ratio:.1%} of {totals['fifo'] / MIB:.0f} MiB/s"
        paper = "SDQoS loses 0.5 to 2.7 %"
        result.rows.append(Row(f"Total against fifo, {title}", paper, "97 %", measured, ratio >= 0.97))
    return result
