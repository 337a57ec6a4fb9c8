"""FORGE's method: each workload through each number of I/O nodes, again and again, in random order."""

from collections import defaultdict
from collections.abc import Sequence

from bbforward import targets
from bbforward.allocation import Node
from bbforward.channel import Message

from . import choice, workload
from .replay import Case, replay
from .section import Boxes, Section, Table
from .session import MIB, Session, rate_text, with_progress


def _cases(session: Session, computing: Sequence[Node], least_nodes: int) -> list[Case]:
    options = session.options
    cores = min(node.cores for node in computing)

    def spread(nodes: int, each: int) -> list[int]:
        clients = options.clients or nodes * each
        return [count for index in range(nodes) if (count := (clients + nodes - 1 - index) // nodes)]

    cases = []
    for name in options.patterns:
        pattern = workload.PATTERNS[name]
        processes = spread(*workload.scale(pattern, len(computing), cores, least_nodes))
        made = pattern.workload(name, sum(processes), options.size, options.stone_wall, not options.buffered)
        cases.append(Case(made, processes))
    nodes = max(len(computing), least_nodes)
    each = max(cores * len(computing) // nodes, 1)
    return cases + [Case(loaded, spread(nodes, each)) for loaded in options.workloads]


def measure(session: Session, results: Message) -> None:
    options = session.options
    own_counts = {each.forwarders for each in options.workloads if each.forwarders is not None}
    most = max({*options.io_nodes, *own_counts})
    serving, computing = targets.divide(session.allocation.nodes, most)
    cases = _cases(session, computing, most)
    plan = [
        (f"{case.workload.name} through {count} I/O nodes", (case, count))
        for case in cases
        for count in sorted(n for n in {*options.io_nodes, case.workload.forwarders} if n is not None)
        for _ in range(options.repetitions)
    ]
    session.random.shuffle(plan)
    results["backing"] = str(options.backing)
    results["workloads"] = {
        case.workload.name: {
            "about": case.workload.about,
            "nodes": len(case.processes),
            "clients": case.clients,
        }
        for case in cases
    }
    results["runs"] = []
    words = ["--backing", str(options.backing), "--idle", "sleep", "--forward-order", options.order]
    with targets.running(session.allocation, serving, words) as io_nodes:
        for case, count in with_progress("forge", plan):
            run = replay(session.allocation, computing, io_nodes[:count], options.backing, case)
            results["runs"].append({"workload": case.workload.name, "io_nodes": count, **run})


def present(results: Message) -> Section:
    """Adds each workload's `choice` to the results."""
    section = Section(
        "How many I/O nodes: FORGE's method",
        f"Each workload ran on {results['backing']} through each number of I/O nodes, in random order; 0 is "
        "direct access. The recommendation, shaded in the plots, is the fewest that Kruskal-Wallis and "
        f"Dunn's test cannot tell from the best at a significance of {choice.ALPHA}.",
    )
    counts = sorted({run["io_nodes"] for run in results["runs"]})
    rows = []
    for name, about in results["workloads"].items():
        rates = defaultdict(list)
        for run in results["runs"]:
            if run["workload"] == name:
                rates[run["io_nodes"]].append(run["bytes_per_sec"])
        if not rates:
            continue
        about["choice"] = chosen = choice.choose(rates)
        medians = dict(zip(chosen["io_nodes"], map(rate_text, chosen["median_bytes_per_sec"]), strict=True))
        rows.append(
            [name, about["about"], str(about["clients"]), *(medians.get(count, "") for count in counts)]
            + [f"{chosen['kruskal_wallis_p']:.2g}", str(chosen["best"]), str(chosen["recommended"])]
        )
        boxes = {str(count): [rate / MIB for rate in rates[count]] for count in sorted(rates)}
        title = f"{name.rpartition('/')[2]}: {about['about']}"
        section.plots.append(Boxes(title, "I/O nodes", "MiB/s", {"": boxes}, str(chosen["recommended"])))
    heads = ["Workload", "Pattern", ">Clients", *(f">{count}" for count in counts), ">p", ">Best", ">Use"]
    section.tables.append(Table("Median MiB/s by the number of I/O nodes", heads, rows))
    return section
