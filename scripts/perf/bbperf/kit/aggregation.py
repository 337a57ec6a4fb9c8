"""How many writes reach the backing file system in each order, for a strided pattern of 32 KiB."""

import statistics

from bbforward import targets
from bbforward.channel import Message

from .replay import Case, replay
from .section import Boxes, Section, Table
from .session import MIB, Session, rate_text, with_progress
from .workload import STRIDED, Pattern

CLIENTS = 16
REQUEST_KIB = 32


def measure(session: Session, results: Message) -> None:
    options = session.options
    clients = options.clients or CLIENTS
    pattern = Pattern(1, clients, STRIDED, REQUEST_KIB)
    made = pattern.workload("aggregation", clients, options.size, options.stone_wall, not options.buffered)
    plan = [(order, order) for order in targets.ORDERS for _ in range(options.repetitions)]
    session.random.shuffle(plan)
    results |= {"backing": str(options.backing), "clients": clients, "runs": []}
    serving, computing = targets.divide(session.allocation.nodes, 1)
    words = ["--backing", str(options.backing), "--idle", "sleep"]
    with targets.running(session.allocation, serving, words) as io_nodes:
        for order in with_progress("aggregation", plan):
            io_nodes[0].rpc("bbtarget_set_forwarding", order=order)
            run = replay(session.allocation, computing, io_nodes, options.backing, Case(made, [clients]))
            results["runs"].append({"order": order, **run})


def present(results: Message) -> Section:
    by_order = {
        order: runs
        for order in targets.ORDERS
        if (runs := [run for run in results["runs"] if run["order"] == order])
    }
    rows = []
    for order, runs in by_order.items():
        asked, made, rate = (
            statistics.median_low(run[name] for run in runs)
            for name in ("writes", "backing_writes", "bytes_per_sec")
        )
        rows.append([order, str(asked), str(made), f"{1 - made / asked:.1%}", rate_text(rate)])
    heads = ["Order", ">Clients' writes", ">Backing writes", ">Saved", ">MiB/s"]
    writes = {order: [run["backing_writes"] for run in runs] for order, runs in by_order.items()}
    rates = {order: [run["bytes_per_sec"] / MIB for run in runs] for order, runs in by_order.items()}
    return Section(
        "What aggregation saves",
        f"{results['clients']} clients wrote one file on {results['backing']} in strides of {REQUEST_KIB} "
        "KiB through one I/O node, each with one request at a time.",
        [Table("Medians", heads, rows)],
        [
            Boxes("Backing writes", "order", "writes", {"": writes}),
            Boxes("Bandwidth", "order", "MiB/s", {"": rates}),
        ],
    )
