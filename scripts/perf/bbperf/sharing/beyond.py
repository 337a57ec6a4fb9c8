"""What neither paper measures. Each experiment takes the seconds that it is to measure for."""

import json
import time

from ..build import Build
from ..fio import Options
from ..process import cpus, run
from .results import Result, Row
from .stage import DEVICE_BYTES_PER_SEC, MIB, Job, stage

# The costs are learnt, so these experiments give them a while.
LEARNING_SECONDS = 3


def device_time(seconds: int) -> Result:
    """A job's device time is worked out from what it was served and the speed that the device was given."""
    small = Job("small", fio={"rw": "randread", "bs": "4k", "iodepth": 128})
    large = Job("large", fio={"rw": "read"})
    result = Result()
    with stage("job-fair", "400MiB/s,op=50us") as on:
        on.fill([small, large])
        on.start_fio([small, large])
        for title, mib_per_sec, op_us in (
            ("50 µs an operation", 400, 50),
            ("changed live to 200 µs", 200, 200),
        ):
            on.target.rpc("bbtarget_set_device_speed", speed=f"{mib_per_sec}MiB/s,op={op_us}us")
            on.wait_for([small, large], LEARNING_SECONDS)
            record = on.watch(seconds)
            used = [
                record.ios(j.id) * op_us / 1e6 + record.rate(j.id) / MIB / mib_per_sec for j in (small, large)
            ]
            error = abs(used[0] / sum(used) / 0.5 - 1)
            measured = f"{used[0]:.1%} and {used[1]:.1%} of the device's time: {error:.1%} off"
            name = f"4 KiB against 1 MiB requests, {title}"
            result.rows.append(Row(name, "not charged", "within 3 %", measured, error < 0.03))

    reader, writer = Job("reader", fio={"rw": "read"}), Job("writer")
    with stage("job-fair", "400MiB/s,write=100MiB/s") as on:
        on.fill([reader])
        on.start_fio([reader, writer])
        on.wait_for([reader, writer], LEARNING_SECONDS)
        record = on.watch(seconds)
    used = [record.rate(reader.id) / DEVICE_BYTES_PER_SEC, record.rate(writer.id) / (100 * MIB)]
    error = abs(used[0] / sum(used) / 0.5 - 1)
    measured = f"{used[0]:.1%} and {used[1]:.1%} of the device's time: {error:.1%} off"
    result.rows.append(
        Row("Reads against writes that are 4 times slower", "", "within 3 %", measured, error < 0.03)
    )
    return result


def light_reader(seconds: int) -> Result:
    writer = Job("writer", fio={"bs": "128k", "iodepth": 128})
    reader = Job("reader", fio={"rw": "randread", "bs": "4k", "iodepth": 1, "runtime": seconds})
    p99_ms = {}
    with stage("fifo") as on:
        on.fill([reader])
        on.start_fio([writer])
        for policy in ("fifo", "size-fair"):
            on.target.rpc("fairshare_set_policy", policy=policy)
            on.wait_for([writer])
            report = on.start_fio([reader]).wait().jobs[0].report
            p99_ms[policy] = report["read"]["clat_ns"]["percentile"]["99.000000"] / 1e6
    ratio = p99_ms["fifo"] / p99_ms["size-fair"]
    measured = f"{p99_ms['fifo']:.1f} ms under fifo, {p99_ms['size-fair']:.1f} ms: {ratio:.0f} times lower"
    return Result(
        [Row("p99 of a depth-1 reader beside a depth-128 writer", "", "10 times", measured, ratio >= 10)]
    )


def bottlenecks(seconds: int) -> Result:
    """Four nodes against a greedier one, where the scheduler's place is least obvious."""
    read: Options = {"rw": "read"}
    cases: tuple[tuple[str, str | None, int, Options, Options], ...] = (
        ("two reactors, the 4-node job on one", "400MiB/s", 2, {"bb_reactors": 1}, {"iodepth": 64}),
        ("two reactors, the 1-node job on one", "400MiB/s", 2, {}, {"iodepth": 64, "bb_reactors": 1}),
        ("RAM reads, bound by the reactor's CPU", None, 1, {"iodepth": 32, **read}, {"iodepth": 64, **read}),
        ("RAM writes, bound by the clients' CPU", None, 1, {"iodepth": 32}, {"iodepth": 64}),
    )
    result = Result()
    for title, speed, reactors, big, small in cases:
        jobs = [Job("big", 4, fio=big), Job("small", fio=small)]
        with stage("size-fair", speed, reactors) as on:
            on.fill(jobs)
            on.start_fio(jobs)
            on.wait_for(jobs)
            time.sleep(0 if speed else LEARNING_SECONDS)
            record = on.watch(seconds)
        ratio = record.rate("big") / record.rate("small")
        measured = f"{ratio:.2f} to 1 at {record.total / MIB:.0f} MiB/s"
        result.rows.append(Row(f"size-fair, {title}", "", "3.9 to 4.1", measured, 3.9 <= ratio <= 4.1))
    return result


def pick(_seconds: int) -> Result:
    took = json.loads(run([Build().root / "test/pick_bench"], cpu=cpus()[0]).stdout)
    measured = f"{took['tags_pick_ns']:.0f} ns; random: {took['random_pick_ns']:.0f} ns"
    name = "A pick among 10,000 backlogged jobs in three levels"
    return Result([Row(name, "", "under 150 ns", measured, took["tags_pick_ns"] < 150)])
