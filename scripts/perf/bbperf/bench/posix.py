"""Ordinary reads and writes under the preload: beside the fio engine, and from several processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ..fio import Fio, Options
from .comparison import Comparison
from .load import KIB, MIB, RAM_TARGET, Load, preloaded, ram_target
from .rig import Rig
from .slices import Sliced, Stream

# The size of IO500's ior-hard, whose writes interleave and share blocks.
RECORDS = Load("write", 47008)
WRITERS = 4
SMALL_READS = Load("randread", 4 * KIB)


def processes(load: Load, rig: Rig, *jobs: Options) -> float:
    """fio runs each job in a process, and they share the client's core."""
    target = ram_target(rig)
    common = {"ioengine": "psync", **load.job(rig), "thread": 0, "unlink": 0}
    try:
        return load.run(rig, *({**common, **job} for job in jobs), env=preloaded(target))
    finally:
        target.run("rm -f /bb/bench*")


def shared_file(rig: Rig) -> float:
    size = RECORDS.size_bytes
    skipping = f"write:{(WRITERS - 1) * size}"
    jobs: list[Options] = [{"rw": skipping, "offset": index * size} for index in range(WRITERS)]
    return processes(RECORDS, rig, *jobs)


def file_each(rig: Rig) -> float:
    size = rig.working_set_bytes // WRITERS
    jobs: list[Options] = [{"filename": f"/bb/bench{index}", "size": size} for index in range(WRITERS)]
    return processes(RECORDS, rig, *jobs)


def readers(count: int, rig: Rig) -> float:
    # Without a warm-up, the time in which they start and connect would count.
    return processes(SMALL_READS, rig, {"numjobs": count, "ramp_time": 2})


@contextmanager
def one_at_a_time(load: Load, engine: str, rig: Rig) -> Iterator[Stream]:
    target = ram_target(rig)
    name = "psync" if engine == "psync" else "engine"
    job: Options = {**load.job(rig, f"/bb/{name}"), "ioengine": engine, "runtime": 3 * rig.seconds + 600}
    env = {**(preloaded(target) if engine == "psync" else {}), **target.env(job_id=name)}
    fill: Options = {"filename": job["filename"], "rw": "write", "bs": "1m", "size": rig.working_set_bytes}

    def count() -> float:
        served = target.jobs().get(name, {})
        return load.figure((served.get("read_bytes", 0) + served.get("write_bytes", 0)) / load.size_bytes)

    target.fio(fill, cpu=rig.client_cpu)
    try:
        with Fio(rig.build, [job], cpu=rig.client_cpu, env=env) as fio:
            yield Stream(fio, RAM_TARGET, count)
    finally:
        target.run(f"rm /bb/{name}")


def _beside_engine(name: str, load: Load) -> Comparison:
    psync = Sliced(partial(one_at_a_time, load, "psync"))
    engine = Sliced(lambda rig: one_at_a_time(load, f"external:{rig.build.engine}", rig))
    return Comparison(name, f"psync {load.title}", load.unit, psync, engine, "the engine", 0.95)


COMPARISONS = [
    _beside_engine("psync-read-4k", SMALL_READS),
    _beside_engine("psync-write-4k", Load("randwrite", 4 * KIB)),
    _beside_engine("psync-read-1m", Load("read", MIB)),
    _beside_engine("psync-write-1m", Load("write", MIB)),
    Comparison(
        "shared-file", f"{RECORDS.title}, 4 to a file", "IOPS", shared_file, file_each, "a file each", 0.7
    ),
    Comparison(
        "processes",
        f"{SMALL_READS.title}, 64 processes",
        "IOPS",
        partial(readers, 64),
        partial(readers, 8),
        "8",
        0.8,
    ),
]
