"""The records of jobs that have ended, with a job's parts on several targets made into one."""

import time
from typing import Any

from .. import scope
from ..rpc import Client
from ..table import Record, render
from ..units import format_size, format_time

_SUMS = ("read_bytes", "write_bytes", "ops", "wait_us", "device_us")


def merge(by_target: dict[str, list[Record]], gap_sec: int) -> list[dict[str, Any]]:
    """An id can be used again, so parts that lie more than `gap_sec` apart are different jobs."""
    parts = [(record, name) for name, records in by_target.items() for record in records]
    merged: list[dict[str, Any]] = []
    latest: dict[tuple[str, str], dict[str, Any]] = {}
    for part, name in sorted(parts, key=lambda each: each[0]["start_sec"]):
        key = part["id"], part["user"]
        job = latest.get(key)
        if job is None or part["start_sec"] > job["end_sec"] + (0 if name in job["targets"] else gap_sec):
            latest[key] = {**part, "targets": [name]}
            merged.append(latest[key])
            continue
        job |= {key: job[key] + part[key] for key in _SUMS}
        job |= {key: max(job[key], part[key]) for key in ("end_sec", "latency_p99_us")}
        job["targets"] = sorted({*job["targets"], name})
    return sorted(merged, key=lambda job: job["end_sec"])


def find(client: Client, params: dict[str, Any]) -> dict[str, Any]:
    answers = scope.ask(client, "bbtarget_get_accounting")
    jobs = merge(answers.results, client.call("fairshare_get_options")["job_timeout_sec"])
    wanted = [job for job in jobs if all(job[key] == value for key, value in params.items())]
    return {"jobs": wanted, "missed": scope.failures(answers)}


def view(result: Record) -> str:
    heads = ["JOB", "USER", "ACCOUNT", ">SIZE", "ENDED", ">SPAN", ">READ", ">WRITTEN", ">OPS", ">WAITED"]
    rows = [
        [
            *(job["id"], job["user"], job["account"] or "-", str(job["size"])),
            time.strftime("%F %T", time.localtime(job["end_sec"])),
            f"{job['end_sec'] - job['start_sec']} s",
            *(format_size(job["read_bytes"]), format_size(job["write_bytes"]), str(job["ops"])),
            format_time(job["wait_us"]),
        ]
        for job in result["jobs"]
    ]
    return render(heads, rows) if rows else "no such job has ended lately"
