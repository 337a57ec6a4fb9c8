"""Starts a target, copies a directory through it, and lets two jobs compete under two policies."""

import argparse
import json
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

from bbctl.table import render
from bbctl.units import format_size

from ..build import CHECKOUT, Build
from ..fio import Fio
from ..process import Failure, cpus, run, wait_until
from ..script import positive, run_main
from ..target import Target
from . import drawing
from .contest import DEVICE_MIB_PER_SEC, JOBS, Reading, Span, due_share, steady_part, watch

POLICIES = ("fifo", "size-fair")
SAMPLES_IN_A_BAR = 2


def copy_in_and_out(target: Target, source: Path) -> None:
    back = target.directory / "copy"
    for origin, destination in ((source, "/bb/copy"), ("/bb/copy", back)):
        print(f"$ bbrun cp -r {origin} {destination}")
        run([target.build.bbrun, "cp", "-r", origin, destination], env=target.env())
    print(f"$ diff -r {source} {back}")
    run(["diff", "-r", "--no-dereference", source, back])
    sizes = [path.stat().st_size for path in back.rglob("*") if path.is_file()]
    print(f"All {len(sizes)} files ({format_size(sum(sizes))}) came back the same.")


def check_running(fio: Fio) -> None:
    if fio.returncode is not None:
        raise fio.failure("ended early")


def run_phase(target: Target, policy: str, seconds: int, last: Reading, origin_seconds: float) -> list[Span]:
    print(f"$ bbctl policy {policy}")
    target.bbctl("policy", policy)
    samples = []
    for span in watch(target, policy, seconds, last):
        samples.append(span)
        if len(samples) % SAMPLES_IN_A_BAR == 0:
            print(drawing.bar(Span(policy, samples[-SAMPLES_IN_A_BAR].first, span.last), origin_seconds))
    return samples


def compete(target: Target, seconds: int) -> list[list[Span]]:
    with target.start_fio(*(job.fio_options for job in JOBS), cpu=cpus()[-1]) as fio:

        def all_writing() -> Reading | None:
            check_running(fio)
            reading = Reading.take(target)
            return reading if all(reading.written_bytes) else None

        first = last = wait_until(all_writing, "both jobs to write")
        print(drawing.legend())
        phases = []
        for policy in POLICIES:
            phases.append(run_phase(target, policy, seconds, last, first.seconds))
            last = phases[-1][-1].last
            check_running(fio)
        fio.signal(signal.SIGINT)
        if any(job.error for job in fio.wait(check=False).jobs):
            raise fio.failure("met an error")
    return phases


def share_rows(span: Span) -> Iterator[list[str]]:
    total = sum(span.mib_per_sec)
    for job, rate in zip(JOBS, span.mib_per_sec, strict=True):
        yield [span.policy, job.label, f"{due_share(job):.1%}", f"{rate / (total or 1):.1%}", f"{rate:.1f}"]


def report(phases: Sequence[Sequence[Span]], output: Path) -> None:
    spans = [steady_part(phase) for phase in phases]
    rows = [row for span in spans for row in share_rows(span)]
    print(render(["POLICY", "JOB", ">DUE BY SIZE", ">MEASURED", ">MiB/s"], rows), end="\n\n")
    for span in spans:
        use = sum(span.mib_per_sec) / DEVICE_MIB_PER_SEC
        print(f"Under {span.policy} the jobs got {drawing.ratio(span)}, with {use:.1%} of the device in use.")
    rates = {
        span.policy: {job.id: rate for job, rate in zip(JOBS, span.mib_per_sec, strict=True)}
        for span in spans
    }
    (output / "demo.json").write_text(json.dumps({"mib_per_sec": rates}, indent=2) + "\n")
    drawing.plot(phases, output / "demo.png")
    print(f"The picture is {output / 'demo.png'}.")


def main() -> None:
    build = Build()
    parser = argparse.ArgumentParser(prog="demo", description=__doc__)
    parser.add_argument("--seconds", type=positive, default=6, help="under each policy (6)")
    parser.add_argument(
        "--source",
        type=Path,
        default=CHECKOUT / "lib",
        metavar="DIR",
        help="what to copy (the checkout's lib)",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=build.root,
        metavar="DIR",
        help="for demo.png and demo.json (the build)",
    )
    arguments = parser.parse_args()
    for directory in (arguments.source, arguments.output):
        if not directory.is_dir():
            raise Failure(f"{directory} is not a directory; name one that exists")

    speed = f"{DEVICE_MIB_PER_SEC}MiB/s"
    options = ["--device-speed", speed, "--policy", POLICIES[0]]
    print(
        f"1. A target, on RAM that imitates a slower device\n$ bbtarget --device ram:1G {' '.join(options)}"
    )
    with Target(build, *options, devices=["ram:1G"], idle="spin" if len(cpus()) > 1 else "sleep") as target:
        print(f"It listens on {target.address}.\n\n2. A directory goes in and comes back")
        copy_in_and_out(target, arguments.source.resolve())
        print("\n3. Two jobs write with fio")
        for job in JOBS:
            print(f"{job.label} keeps {job.nodes * job.depth} MiB in flight.")
        phases = compete(target, arguments.seconds)
        target.stop()
    print("\n4. The shares, from the target's counters")
    report(phases, arguments.output)


run_main("demo", main)
