"""Jaguar's method: synchronised bursts, repeated in rounds, with one parameter in each experiment."""

import contextlib
import secrets
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from bbctl import units
from bbforward import targets
from bbforward.allocation import Node
from bbforward.channel import Failure, Message

from .pool import Seat, WorkerPool
from .section import Boxes, Curves, Section, Table
from .session import MIB, MOUNT, Session, powers_of_two, rate_text, with_progress
from .workload import REQUEST_BYTES_MAX

STRIPE_BYTES = MIB
PEAK_PERCENTILE = 96
STRAGGLER_RATIO = 1.5

BURST, CLIENTS, STRIPES, SHARING, PAIRS = "burst size", "clients", "stripe width", "sharing", "pairs"


@dataclass(frozen=True)
class Instance:
    experiment: str
    burst_bytes: int
    clients: int = 1
    stripe_width: int = 1
    shared: bool = False

    @property
    def target_count(self) -> int:
        return self.clients if self.experiment == PAIRS else self.stripe_width

    @property
    def value(self) -> str:
        """Of its experiment's parameter."""
        if self.experiment == BURST:
            return units.format_size(self.burst_bytes)
        return str(self.stripe_width if self.experiment == STRIPES else self.clients)

    @property
    def series(self) -> str:
        return "" if self.experiment != SHARING else "one file" if self.shared else "a file each"


def _round(bursts: Sequence[int], most_clients: int, target_count: int) -> list[Instance]:
    largest, middle = max(bursts), statistics.median_low(bursts)
    clients, widths = powers_of_two(most_clients), powers_of_two(target_count)
    return [
        *(Instance(BURST, size) for size in sorted(set(bursts))),
        *(Instance(CLIENTS, largest, count) for count in clients),
        *(Instance(STRIPES, largest, stripe_width=width) for width in widths if width <= 64),
        *(Instance(SHARING, middle, count, shared=shared) for count in clients for shared in (False, True)),
        *(Instance(PAIRS, largest, count) for count in widths),
    ]


@dataclass(frozen=True)
class _Buffer:
    servers: str
    names: list[str]
    computing: Sequence[Node]


def read_cluster(path: Path) -> dict[str, str]:
    """Addresses by name."""
    members = {}
    for number, line in enumerate(path.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        match line.partition("#")[0].split():
            case [name, address] if ":" in address:
                members[name] = address
            case [_, *_]:
                raise Failure(f"{path}, line {number}: expected NAME HOST:PORT")
    if not members:
        raise Failure(f"{path} names no target")
    return members


@contextlib.contextmanager
def _buffer(session: Session, needed_bytes: int) -> Iterator[_Buffer]:
    if members := session.options.members:
        yield _Buffer(",".join(list(members.values())[:4]), list(members), session.allocation.nodes)
        return
    serving, computing = targets.divide(session.allocation.nodes, session.options.targets)
    words = session.target_words(needed_bytes)
    with targets.running(
        session.allocation, serving, words, reactors=session.options.reactors, as_cluster=True
    ) as started:
        yield _Buffer(started[0].address, [target.name for target in started], computing)


def _run(session: Session, buffer: _Buffer, instance: Instance) -> Message:
    """On nodes and targets drawn at random."""
    names = session.random.sample(buffer.names, instance.target_count)
    nodes = session.random.sample(buffer.computing, min(instance.clients, len(buffer.computing)))
    used = names if instance.experiment == PAIRS else [",".join(names)] * instance.clients
    env = {
        "LD_PRELOAD": targets.preload(),
        "BBIO_SERVERS": buffer.servers,
        "BBIO_MOUNT": MOUNT,
        "BBIO_STRIPE_COUNT": str(instance.stripe_width),
        "BBIO_STRIPE_SIZE": str(STRIPE_BYTES),
    }
    seats = [Seat(nodes[rank % len(nodes)], {**env, "BBIO_TARGETS": each}) for rank, each in enumerate(used)]
    directory = f"{MOUNT}/bbkit-{secrets.token_hex(6)}"
    paths = [f"{directory}/{0 if instance.shared else rank}" for rank in range(instance.clients)]
    count = -(-instance.burst_bytes // REQUEST_BYTES_MAX)
    size = instance.burst_bytes // count
    burst = {"writes": True, "stride": size, "size": size, "count": count, "sync": True}
    with WorkerPool(session.allocation, seats) as pool:
        pool.warm_up(directory, instance.stripe_width * STRIPE_BYTES)
        pool.prepare(size)
        pool.on_paths("open", paths)
        outcome = pool.step(
            "transfer",
            lambda rank: {
                "path": paths[rank],
                "first": instance.shared * rank * instance.burst_bytes,
                **burst,
            },
        )
        pool.clear_up()
    clients = [
        {"node": node, "targets": each, **answer}
        for node, each, answer in zip(pool.hosts, used, outcome.answers, strict=True)
    ]
    return {"instance": asdict(instance), "seconds": outcome.seconds, "clients": clients}


def measure(session: Session, results: Message) -> None:
    options = session.options
    most_clients = options.clients or 8
    results["runs"] = []
    with _buffer(session, most_clients * max(options.bursts)) as buffer:
        plan = [
            (f"round {number}, {instance.experiment} {instance.value}", (number, instance))
            for number in range(1, options.repetitions + 1)
            for instance in _round(options.bursts, most_clients, len(buffer.names))
        ]
        for number, instance in with_progress("jaguar", plan):
            results["runs"].append({"round": number, **_run(session, buffer, instance)})
            time.sleep(options.pause)


# ---- What the runs show ----


def _aggregate(run: Message) -> float:
    return float(sum(client["bytes"] for client in run["clients"]) / run["seconds"])


def peak_rate(runs: Sequence[Message]) -> float:
    """What one target gives when it is saturated."""
    rates = sorted(_aggregate(run) for run in runs if run["instance"]["experiment"] == CLIENTS)
    return rates[len(rates) * PEAK_PERCENTILE // 100] if rates else max(map(_aggregate, runs))


def stragglers(runs: Sequence[Message]) -> list[Message]:
    """The nodes and targets of the bursts that took much longer than their instance's others, worst first."""
    bursts: Counter[tuple[str, str]] = Counter()
    ratios = defaultdict(list)
    for run in runs:
        usual = statistics.median_low(client["seconds"] for client in run["clients"])
        suspects = {"node": "node"} | (
            {"target": "targets"} if run["instance"]["experiment"] == PAIRS else {}
        )
        for kind, key in suspects.items():
            # What all the clients have in common cannot be what made one of them slow.
            if len({client[key] for client in run["clients"]}) == 1:
                continue
            for client in run["clients"]:
                bursts[kind, client[key]] += 1
                if client["seconds"] > STRAGGLER_RATIO * usual:
                    ratios[kind, client[key]].append(client["seconds"] / usual)
    found: list[Message] = [
        {
            "kind": kind,
            "name": name,
            "late": len(late),
            "bursts": bursts[kind, name],
            "worst_ratio": max(late),
        }
        for (kind, name), late in ratios.items()
    ]
    return sorted(found, key=lambda each: (-each["late"] / each["bursts"], -each["worst_ratio"]))


def _by_instance(runs: Sequence[Message], experiment: str) -> dict[Instance, list[Message]]:
    grouped = defaultdict(list)
    for run in runs:
        if run["instance"]["experiment"] == experiment:
            grouped[Instance(**run["instance"])].append(run)
    return grouped


def _measures(peak: float) -> dict[str, Callable[[Instance, Message], list[float]]]:
    return {
        "aggregate MiB/s": lambda _, run: [_aggregate(run) / MIB],
        "effective bandwidth of a client": lambda instance, run: [
            client["bytes"] / client["seconds"] / peak / instance.stripe_width for client in run["clients"]
        ],
        "effective aggregate bandwidth": lambda instance, run: [
            _aggregate(run) / peak / instance.target_count
        ],
    }


def _plots(title: str, x_label: str, grouped: dict[Instance, list[Message]], peak: float) -> list[Boxes]:
    plots = []
    for y_label, samples_of in _measures(peak).items():
        series: dict[str, dict[str, list[float]]] = defaultdict(dict)
        for instance, runs in grouped.items():
            series[instance.series][instance.value] = [x for run in runs for x in samples_of(instance, run)]
        plots.append(Boxes(title, x_label, y_label, series))
    return plots


_EXPERIMENTS = {
    BURST: ("One client, one target", "burst size"),
    CLIENTS: ("Clients on one target", "clients"),
    STRIPES: ("One client, a striped file", "stripe width"),
    SHARING: ("Sharing a file on one target", "clients"),
    PAIRS: ("Each client on its own target", "pairs"),
}


def present(results: Message) -> Section:
    """Adds the peak and the stragglers to the results."""
    runs = results["runs"]
    results["peak_bytes_per_sec"] = peak = peak_rate(runs)
    results["stragglers"] = stragglers(runs)
    section = Section(
        "Absorbing bursts: Jaguar's method",
        "Clients wrote a burst each at the same moment, then called fsync. Each round ran every instance "
        "once, on nodes and targets drawn at random. Effective bandwidth is the part of what the targets "
        f"written could give at {rate_text(peak)} MiB/s each, the {PEAK_PERCENTILE}th percentile of one "
        "under many clients.",
    )
    rows = []
    for experiment, (title, x_label) in _EXPERIMENTS.items():
        grouped = _by_instance(runs, experiment)
        for instance, own in grouped.items():
            rates = sorted(map(_aggregate, own))
            median = statistics.median(rates)
            rows.append(
                [f"{experiment} {instance.value} {instance.series}".strip()]
                + [units.format_size(instance.burst_bytes), *map(rate_text, (rates[0], median, rates[-1]))]
                + [f"{median / peak / instance.target_count:.2f}"]
            )
        section.plots += _plots(title, x_label, grouped, peak) if grouped else []
    for experiment in (CLIENTS, PAIRS):
        times = {
            f"{instance.clients} {experiment}": [[each["seconds"] for each in run["clients"]] for run in own]
            for instance, own in _by_instance(runs, experiment).items()
            if instance.clients > 1
        }
        section.plots += [Curves(_EXPERIMENTS[experiment][0], times)] if times else []
    heads = ["Instance", ">Burst", ">Least", ">Median", ">Most", ">Effective"]
    late = [
        [each["kind"], each["name"], f"{each['late']} of {each['bursts']}", f"{each['worst_ratio']:.1f}"]
        for each in results["stragglers"]
    ]
    section.tables += [
        Table("Aggregate MiB/s", heads, rows),
        Table(
            f"Stragglers: bursts that took over {STRAGGLER_RATIO} times their instance's median",
            ["Kind", "Name", ">Late", ">Worst ratio"],
            late,
        ),
    ]
    return section
