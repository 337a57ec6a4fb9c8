"""bbctl why: what holds a job back, from one interval of the targets' counters."""

import statistics
from collections.abc import Iterator
from typing import Any

from ..rpc import Client, Error
from ..table import Record, printable
from ..units import format_size
from .sample import Flow, Interval, Job, measure

# Mean lengths of a job's queue: above the first it waits at all, and above the second it has a backlog.
WAITS = 0.25
DEEP = 8
AT_CAP = 0.85
BUSY = 0.7  # of a device's time
SLOW = 0.5  # of the other targets' median speed
COMPANY = 0.1  # the part of a device's work that others must have for the policy to matter
SHORT_OF_DUE = 0.75

Verdict = tuple[str, str]  # the cause as a word, and the rest of the sentence


def _rate(bytes_per_sec: float) -> str:
    return f"{format_size(round(bytes_per_sec))}/s"


def _gets(flow: Flow) -> str:
    return _rate(flow.bytes_per_sec) if flow.bytes_per_sec else f"{flow.ops_per_sec:.0f} operations a second"


def _caps(interval: Interval, job: Job) -> Iterator[tuple[float, str]]:
    """How much of each cap above the job is used, and its description."""
    holders = [("its own", job.settings, job.flow)]
    for limit in interval.last.limits:
        level, name = limit["level"], limit["name"]
        if job.settings[level] == name:
            flows = (each.flow for each in interval.jobs.values() if each.settings[level] == name)
            holders.append((f"{level} {name}'s", limit, Flow.total(flows)))
    for whose, limit, flow in holders:
        if cap := limit["cap_bytes_per_sec"]:
            yield flow.bytes_per_sec / cap, f"{whose} cap of {_rate(cap)}"
        if cap := limit["cap_ios_per_sec"]:
            yield flow.ops_per_sec / cap, f"{whose} cap of {cap} operations a second"


def _capped(interval: Interval, job: Job, target: str) -> Verdict | None:
    if job.flow.waiting < WAITS:
        return None
    # Only a limit keeps requests waiting beside an idle device.
    device_idles = interval.flows[target].device < BUSY / 2
    used, cap = max(_caps(interval, job), default=(0, ""))
    if used >= AT_CAP or (cap and device_idles):
        return "cap", f"is held back by {cap}: it gets {_gets(job.flow)}"
    if device_idles and len(interval.last.rules) > 1:
        return "cap", f"is held back by a token bucket rule (see bbctl tbf): it gets {_gets(job.flow)}"
    return None


def _straggler(interval: Interval, job: Job, target: str) -> Verdict | None:
    flow = job.flows[target]
    kind = "read" if flow.read_bytes_per_sec > flow.write_bytes_per_sec else "write"
    speeds = {
        name: device[f"{kind}_bytes_per_sec"]
        for name, reading in interval.last.targets.items()
        for device in reading.costs["devices"]
        if device["name"] == "bbfs"
    }
    speed = speeds.pop(target, None)
    if not speed or not speeds or (flow.waiting < WAITS and interval.flows[target].device < BUSY):
        return None
    if speed >= SLOW * (usual := statistics.median(speeds.values())):
        return None
    return (
        "target",
        f"is held back by a slow target: {target} {kind}s {_rate(speed)}, and the others {_rate(usual)}",
    )


def _contended(interval: Interval, job: Job, target: str) -> Verdict | None:
    flow, everyone = job.flows[target], interval.flows[target]
    actual = flow.device / everyone.device if everyone.device else 0
    due = job.records[target]["share"]
    where = f"{target}'s" if len(interval.flows) > 1 else "the device's"
    if flow.waiting < WAITS or 1 - actual < COMPANY or not everyone.device:
        return None
    if interval.last.policy == "fifo":
        return (
            "share",
            f"is held back by other jobs' queues, since fifo gives no shares: it gets {actual:.0%} of "
            f"{where} time ({_gets(job.flow)})",
        )
    if actual < SHORT_OF_DUE * due and flow.waiting < DEEP:
        return (
            "depth",
            f"is held back by its own queue depth: it is due {due:.0%} of {where} time, but asks for only "
            f"{actual:.0%} ({_gets(job.flow)}); more requests in flight would get more",
        )
    return (
        "share",
        f"is held back by its share: under {interval.last.policy} it is due {due:.0%} of {where} time, and "
        f"gets {actual:.0%} ({_gets(job.flow)})",
    )


def _alone(interval: Interval, job: Job, target: str) -> Verdict:
    flow, everyone = job.flows[target], interval.flows[target]
    if flow.device >= BUSY or flow.waiting >= DEEP:
        return (
            "target",
            f"is held back by the speed of target {target}: it has nearly all of it, at {_gets(job.flow)}",
        )
    return (
        "depth",
        f"is held back by its own queue depth: it gets {_gets(job.flow)} while its requests hardly wait and "
        f"the device is {min(everyone.device, 1):.0%} busy; more or larger requests in flight would get more",
    )


def judge(interval: Interval, job: Job) -> Verdict:
    if not job.flow.ops_per_sec and not job.flow.queued:
        if not job.active:
            return "idle", "is not held back: it has no client now"
        if interval.last.missed:
            return "target", f"does nothing, and may be waiting for {', '.join(interval.last.missed)}"
        return "idle", "is not held back: it is asking for nothing"
    target = max(job.flows, key=lambda name: job.flows[name].waiting + job.flows[name].device)
    return (
        _capped(interval, job, target)
        or _straggler(interval, job, target)
        or _contended(interval, job, target)
        or _alone(interval, job, target)
    )


def find(client: Client, params: dict[str, Any]) -> dict[str, Any]:
    interval = measure(client, params.get("interval", 1))
    if (job := interval.jobs.get(params["id"])) is None:
        raise Error(f'no target that answers lists a job "{params["id"]}"; bbctl jobs lists them')
    cause, rest = judge(interval, job)
    sentence = f"Job {params['id']} {rest}."
    return {"id": params["id"], "cause": cause, "sentence": sentence, "missed": interval.last.missed}


def view(result: Record) -> str:
    return printable(result["sentence"])
