"""Runs the experiments on real targets with imitated devices, and prints their table."""

import argparse
import time
from collections.abc import Sequence

from ..build import Build
from ..cluster import Cluster
from ..fio import Options
from ..process import wait_until
from ..script import positive, run_main
from ..sharing.results import Row, as_markdown

MIB = 1 << 20
SCALING_MIB_PER_SEC = 25
BURST_MIB_PER_SEC = 48
WRITERS_PER_TARGET = 2


def slow_cluster(count: int, mib_per_sec: int, device_mib: int) -> Cluster:
    return Cluster(Build(), count, "--device-speed", f"{mib_per_sec}MiB/s", devices=[f"ram:{device_mib}M"])


def moved_bytes(cluster: Cluster) -> int:
    return sum(each.status()["fabric_bytes"] for each in cluster)


def steady_rate(cluster: Cluster, jobs: Sequence[Options], seconds: int) -> float:
    """What the targets move in MiB/s, from a second after the start."""
    before = moved_bytes(cluster)
    with cluster.start_fio(*jobs) as fio:
        wait_until(lambda: moved_bytes(cluster) > before or fio.returncode is not None, "fio to start")
        time.sleep(1)
        first = [(each.status()["fabric_bytes"], time.monotonic()) for each in cluster]
        time.sleep(seconds)
        last = [(each.status()["fabric_bytes"], time.monotonic()) for each in cluster]
        if fio.returncode is not None:
            raise fio.failure("ended early")
    return sum((b[0] - a[0]) / (b[1] - a[1]) for a, b in zip(first, last, strict=True)) / MIB


def scaling(seconds: int) -> list[Row]:
    """The load grows with the targets, and each file is striped as the cluster chooses."""
    rows, alone = [], 0.0
    file_mib = SCALING_MIB_PER_SEC * (seconds + 4) // WRITERS_PER_TARGET
    for count in (1, 2, 4, 8):
        load: Options = {"rw": "write", "bs": "1m", "iodepth": 16, "size": f"{file_mib}m", "thread": 1}
        jobs = [
            {**load, "filename": f"/bb/f{i}", "time_based": 1, "runtime": "1h"}
            for i in range(count * WRITERS_PER_TARGET)
        ]
        with slow_cluster(count, SCALING_MIB_PER_SEC, file_mib * WRITERS_PER_TARGET * 3 // 2) as cluster:
            rate = steady_rate(cluster, jobs, seconds)
        alone = alone or rate
        part = rate / (count * alone)
        measured = f"{rate:.1f} MiB/s, {part:.1%} of {count} times one"
        if count == 1:
            rows.append(Row("1 target", "", "", f"{rate:.1f} MiB/s"))
        else:
            rows.append(Row(f"{count} targets", "82 % at worst", "at least 95 %", measured, part >= 0.95))
    return rows


def burst(seconds: int, stripe_count: str = "", has_written: bool = True) -> float:
    """
    Four writers fill one new file, each its own quarter. t1 has slowed since it started, and a small file has
    been written since then, or nothing. Returns MiB/s, up to when the last writer ends.
    """
    quarter_mib = BURST_MIB_PER_SEC * seconds
    load: Options = {"filename": "/bb/burst", "rw": "write", "bs": "1m", "iodepth": 8, "thread": 1}
    jobs = [{**load, "offset": f"{i * quarter_mib}m", "size": f"{quarter_mib}m"} for i in range(4)]
    with slow_cluster(4, BURST_MIB_PER_SEC, quarter_mib * 2 + 32) as cluster:
        cluster[1].rpc("bbtarget_set_device_speed", speed=f"{BURST_MIB_PER_SEC // 4}MiB/s")
        env = cluster.env(stripe_count=stripe_count)
        if has_written:
            cluster.fio({**load, "filename": "/bb/earlier", "size": "32m"}, env=env)
        results = cluster.fio(*jobs, env=env, timeout=seconds * 20 + 60).jobs
    return 4 * quarter_mib / max(job.write.bytes / job.write.bytes_per_sec for job in results)


def straggler(seconds: int) -> list[Row]:
    summed = BURST_MIB_PER_SEC * 3.25
    steered, fixed, sudden = burst(seconds), burst(seconds, "4"), burst(seconds, has_written=False)

    def told(rate: float) -> str:
        return f"{rate:.1f} MiB/s, {rate / summed:.1%} of the summed {summed:.0f}"

    paper = "can cost over half"
    return [
        Row(
            "A straggler, automatic placement",
            paper,
            "at least 85 %",
            told(steered),
            steered >= 0.85 * summed,
        ),
        Row("A straggler, fixed placement", paper, "", told(fixed)),
        Row("One that slows as the burst begins, automatic", "", "", told(sudden)),
    ]


EXPERIMENTS = {"scaling": scaling, "straggler": straggler}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make striping STRIPING_ARGS=", description=__doc__)
    parser.add_argument("--only", choices=EXPERIMENTS, help="run one experiment")
    parser.add_argument("--seconds", type=positive, default=4, help="the length of a measurement (4)")
    arguments = parser.parse_args()
    chosen = [arguments.only] if arguments.only else list(EXPERIMENTS)
    print(as_markdown([row for name in chosen for row in EXPERIMENTS[name](arguments.seconds)]), end="")


run_main("striping", main)
