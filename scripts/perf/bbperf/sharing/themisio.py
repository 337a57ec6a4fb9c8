"""Figures 8 to 13 of the ThemisIO paper. Each experiment takes the seconds that it is to measure for."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ..process import wait_until
from .programs import SAMPLE_BYTES
from .results import Panel, Result, Row
from .stage import DEVICE_BYTES_PER_SEC, MIB, Job, Record, Stage, stage

# For each job, so that it has work while some of them turn from writing to reading or wait for the CPU.
PROCESSES = 4


@dataclass(frozen=True)
class Figure:
    name: str
    policy: str
    paper: str
    dues: Sequence[tuple[Job, float]]


def _tree_job(number: int, group: int, user: int, nodes: int) -> Job:
    return Job(f"job{number}", nodes, f"user{user}", f"group{group}")


FIGURES = (
    Figure("8a", "size-fair", "3.96 to 1 for 4 to 1", [(Job("4-node", 4), 0.8), (Job("1-node"), 0.2)]),
    Figure(
        "8b",
        "job-fair",
        "nearly equal",
        [(Job("4-node", 4, fio={"iodepth": 64}), 0.5), (Job("1-node"), 0.5)],
    ),
    Figure(
        "8c",
        "user-fair",
        "10.85 against 10.80 GB/s",
        [(Job("a1", 2, "a"), 0.25), (Job("a2", 2, "a"), 0.25), (Job("b", 1, "b"), 0.5)],
    ),
    Figure(
        "9",
        "user-then-size-fair",
        "within 3 %",
        [
            (_tree_job(1, 1, 1, 1), 1 / 6),
            (_tree_job(2, 1, 1, 2), 2 / 6),
            (_tree_job(3, 1, 2, 4), 0.2),
            (_tree_job(4, 1, 2, 6), 0.3),
        ],
    ),
    # The paper's text gives the groups, the users, and the sizes of user 2's jobs. The other sizes are ours.
    Figure(
        "10-11",
        "group-user-size-fair",
        "8 % off, start-up included",
        [
            (_tree_job(1, 1, 1, 1), 1 / 2),
            (_tree_job(2, 2, 2, 2), 2 / 42),
            (_tree_job(3, 2, 2, 3), 3 / 42),
            (_tree_job(4, 2, 2, 2), 2 / 42),
            (_tree_job(5, 2, 3, 3), 3 / 30),
            (_tree_job(6, 2, 3, 2), 2 / 30),
            (_tree_job(7, 2, 4, 1), 1 / 18),
            (_tree_job(8, 2, 4, 2), 2 / 18),
        ],
    ),
)


def _start_loops(on: Stage, jobs: Sequence[Job]) -> None:
    for job in jobs:
        for _ in range(PROCESSES):
            on.start_program("write_then_read", job)
    wait_until(lambda: on.target.status()["open_files"] == PROCESSES * len(jobs), "the programs to start")


def shares(figure: Figure, seconds: int) -> Result:
    jobs = [job for job, _ in figure.dues]
    result = Result()
    for load, start in {"fio": Stage.start_fio, "preload loop": _start_loops}.items():
        errors = {}
        with stage(figure.policy) as on:
            start(on, jobs)
            on.wait_for(jobs, 2)
            for pick in ("tags", "random"):
                on.target.rpc("fairshare_set_options", pick=pick)
                record = on.watch(seconds)
                errors[pick] = max(
                    abs(record.rate(job.id) / record.total / due - 1) for job, due in figure.dues
                )
                if pick == "tags":
                    use = record.total / DEVICE_BYTES_PER_SEC
                if (load, pick) == ("preload loop", "tags"):
                    dues = [due * record.total / MIB for _, due in figure.dues]
                    title = f"{figure.name}: {figure.policy}"
                    result.panels.append(Panel.of("shares", title, record, 0.5, dues))
        measured = (
            f"worst job {errors['tags']:.2%} off, device {use:.1%} busy; random: {errors['random']:.2%}"
        )
        name = f"Figure {figure.name}, {figure.policy}, {load}"
        result.rows.append(Row(name, figure.paper, "within 1 %", measured, errors["tags"] < 0.01))
    return result


@dataclass(frozen=True)
class Visit:
    """A second job joins and leaves."""

    record: Record
    joined: float
    left: float

    @property
    def alone(self) -> float:
        return self.record.between(self.record.readings[0].seconds, self.joined - 0.1).total

    @property
    def together(self) -> Record:
        return self.record.between(self.joined + 0.2, self.left - 0.1)

    @property
    def deviation(self) -> float:
        rates = [part.rate("second") for part in self.together.split(1)]
        return statistics.pstdev(rates) / statistics.mean(rates)

    @property
    def early_errors(self) -> tuple[float, float]:
        """Of the share after joining, and of the throughput after leaving."""
        after_joining = self.record.between(self.joined + 0.1, self.joined + 0.2)
        after_leaving = self.record.between(self.left + 0.1, self.left + 0.2)
        return (
            abs(after_joining.rate("second") / after_joining.total / 0.5 - 1),
            abs(after_leaving.rate("first") / self.alone - 1),
        )


def _visit(policy: str, pick: str, seconds: int) -> Visit:
    first, second = Job("first"), Job("second", fio={"startdelay": 1, "runtime": f"{seconds * 1000 + 300}ms"})
    with stage(policy) as on:
        on.target.rpc("fairshare_set_options", pick=pick)
        on.start_fio([first])
        on.wait_for([first])
        on.start_fio([second])
        record = on.watch(seconds + 3.5, interval=0.01)
    moved = [(reading.seconds, reading.bytes["second"]) for reading in record.readings]
    joined = max(at for at, count in moved if count == 0)
    return Visit(record, joined, min(at for at, count in moved if count == moved[-1][1]))


def join_and_leave(seconds: int) -> Result:
    ways = (
        ("job-fair", "tags", "deviation 4.9 %"),
        ("job-fair", "random", "deviation 4.9 %"),
        ("gift", "tags", "deviation 6.6 %; job-fair's peak 13.5 % above"),
        ("tbf", "tags", "deviation 9.5 %; job-fair's peak 13.7 % above"),
    )
    result = Result()
    for policy, pick, paper in ways:
        visit = _visit(policy, pick, seconds)
        name = policy if pick == "tags" else f"{policy}, random"
        joining, leaving = visit.early_errors
        measured = (
            f"deviation {visit.deviation:.2%}; "
            f"second 100 ms {joining:.1%} off on joining, {leaving:.1%} on leaving; "
            f"{visit.alone / MIB:.0f} MiB/s alone, {visit.together.rate('second') / MIB:.0f} shared"
        )
        met = visit.deviation < 0.01 and max(joining, leaving) < 0.05 if name == "job-fair" else None
        aim = "" if met is None else "deviation under 1 %; second 100 ms within 5 %"
        result.rows.append(Row(f"Figure 12, {name}", paper, aim, measured, met))
        result.panels.append(Panel.of("join-and-leave", name, visit.record, 0.1))
    return result


def interference(_seconds: int) -> Result:
    programs = {"checkpoint": "checkpointing", "small_reads": "small reads", "metadata": "metadata-heavy"}
    background = Job("background", fio={"bs": "128k", "iodepth": 128})
    took: dict[tuple[str, str], float] = {}
    with stage("size-fair") as on:
        on.target.run(f"head -c {100 * SAMPLE_BYTES} /dev/zero >/bb/samples")
        for setting in ("alone", "fifo", "size-fair"):
            if setting == "fifo":
                on.start_fio([background])
            if setting != "alone":
                on.target.rpc("fairshare_set_policy", policy=setting)
                on.wait_for([background])
            for name in programs:
                took[name, setting] = float(on.start_program(name, Job(name, nodes=64)).wait().stdout)
    result = Result()
    for name, title in programs.items():
        fifo, fair = (took[name, setting] / took[name, "alone"] - 1 for setting in ("fifo", "size-fair"))
        cut = 1 - fair / fifo
        measured = f"slowdown {fifo:.0%} under fifo, {fair:.1%} under size-fair: cut by {cut:.1%}"
        result.rows.append(Row(f"Figure 13, {title}", "cut by 59 to 99.8 %", "90 %", measured, cut >= 0.9))
    return result
