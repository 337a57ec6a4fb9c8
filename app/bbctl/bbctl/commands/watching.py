"""The commands about who uses the cluster. The views and their sampling are in watch/."""

from typing import Any

from .. import scope
from ..command import Argument, Command
from ..rpc import Client, Error
from ..table import Record, printable
from ..units import parse_count, parse_duration, parse_endpoint, parse_interval
from ..watch import accounting, exporter, shares, top, why


def evict(client: Client, params: dict[str, Any]) -> dict[str, Any]:
    """On every target, since a job's clients go to all of them."""
    answers = scope.ask(client, "bbtarget_evict_job", params)
    if not answers.results:
        raise Error(next(iter(scope.failures(answers).values())))
    return {
        "id": params["id"],
        "clients": max(result["clients"] for result in answers.results.values()),
        "duration_sec": max(result["duration_sec"] for result in answers.results.values()),
        "missed": scope.failures(answers),
    }


def view_eviction(result: Record) -> str:
    job = printable(result["id"])
    if not result["duration_sec"]:
        return f"job {job} may connect again"
    return f"job {job}: {result['clients']} clients cut off, and none admitted for {result['duration_sec']} s"


JOB = Argument("JOB", "id", "the job's id")
INTERVAL = Argument("--interval", "interval", "how long it measures (1)", parse_interval, metavar="SECONDS")


COMMANDS = (
    Command(
        "top",
        "watch targets, users and jobs: due and actual share, bandwidth, operations, queue and p99",
        top.run,
        [
            INTERVAL,
            Argument("--sort", "sort", "the order of the rows (share)", choices=tuple(top.ORDERS)),
            Argument("--count", "count", "print so many frames as plain text; 0 for no end", parse_count),
        ],
        examples=["", "--sort p99 --interval 5", "--json --count 10"],
        prints=True,
        whole=True,
    ),
    Command(
        "shares",
        "show the policy as a tree, or what another policy would give",
        shares.find,
        [
            Argument(
                "--policy", "policy", "this one in place of that in force, which stays", metavar="POLICY"
            ),
            Argument("--idle-too", "idle_too", "count the idle jobs as if they were busy", flag=True),
            INTERVAL,
        ],
        examples=["", "--policy group-user-size-fair"],
        view=shares.view,
        whole=True,
    ),
    Command(
        "why",
        "say what holds a job back: its share, a cap, its own queue depth, or a slow target",
        why.find,
        [JOB, INTERVAL],
        examples=["1234"],
        view=why.view,
        whole=True,
    ),
    Command(
        "evict",
        "disconnect a job's clients, and keep them out for a time; its files stay",
        evict,
        [
            JOB,
            Argument(
                "--for",
                "duration_sec",
                "how long (10min); 0 lets them in again",
                parse_duration,
                metavar="TIME",
            ),
        ],
        examples=["1234", "1234 --for 1h", "1234 --for 0"],
        view=view_eviction,
        whole=True,
    ),
    Command(
        "accounting",
        "list the jobs that have ended lately, with their bytes, operations and waiting",
        accounting.find,
        [
            Argument("JOB", "id", "only this job", optional=True),
            Argument("--user", "user", "only this user's"),
            Argument("--account", "account", "only this account's"),
        ],
        examples=["", "1234 --json", "--user alice"],
        view=accounting.view,
        whole=True,
    ),
    Command(
        "exporter",
        "serve the targets' counters to Prometheus",
        exporter.run,
        [
            Argument(
                "--listen",
                "listen",
                f"where Prometheus scrapes ({exporter.DEFAULT_ADDRESS}:{exporter.DEFAULT_PORT})",
                parse_endpoint,
                metavar="HOST:PORT",
            ),
            Argument("--once", "once", "print the metrics, and end", flag=True),
        ],
        examples=["--listen 0.0.0.0:9742", "--once"],
        timeout_sec=5,
        prints=True,
        whole=True,
    ),
)
