"""A policy as a tree over the jobs of all targets. The spelling is that of lib/fairshare/control/policy.c."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..rpc import Client, Error
from ..table import Record, render
from ..units import format_size
from .sample import Flow, Interval, Job, measure

_LABEL = "(?:group|account|user)"
_POLICY = re.compile(rf"(?:{_LABEL}(?:-then)?-)*(?:{_LABEL}|job|size|priority)(?:-fair)?")
_LABELS = ("group", "account", "user")
RIVALS = ("fifo", "gift", "tbf")


def parse_policy(policy: str) -> tuple[list[str], str]:
    """Its levels of labels, and what weighs the jobs under them."""
    if policy in RIVALS:
        return [], policy
    words = policy.split("-")
    levels = [word for word in words if word in _LABELS]
    if not _POLICY.fullmatch(policy) or len(set(levels)) < len(levels):
        raise Error(
            f'"{policy}" is not a policy; use fifo, gift, tbf, or levels from group, account and user '
            "followed by job, size or priority, as in user-size-fair"
        )
    return levels, next((word for word in words if word in ("size", "priority")), "job")


@dataclass
class Node:
    level: str
    name: str
    weight: float = 1
    live: bool = False
    due: float = 0
    job: Job | None = None
    children: dict[str, "Node"] = field(default_factory=dict)

    def leaves(self) -> Iterator["Node"]:
        if self.job is not None:
            yield self
        for child in self.children.values():
            yield from child.leaves()

    def divide(self, due: float) -> None:
        self.due = due
        total = sum(child.weight for child in self.children.values() if child.live)
        for child in self.children.values():
            child.divide(due * child.weight / total if child.live else 0)


def _weight(job: Job, basis: str, in_force: bool) -> float:
    if basis in ("size", "priority"):
        return float(job.settings[basis])
    # The rivals' weights follow from rules and past rounds, which only the targets have.
    shares = [record["share"] for record in job.records.values() if record["share"] > 0]
    return sum(shares) / len(shares) if basis in RIVALS and in_force and shares else 1


def plant(interval: Interval, policy: str, all_live: bool = False) -> Node:
    levels, basis = parse_policy(policy)
    weights = {(limit["level"], limit["name"]): limit["weight"] for limit in interval.last.limits}
    root = Node("policy", policy)
    for id_, job in sorted(interval.jobs.items()):
        if not (job.active or job.settings["registered"] or job.flow.ops_per_sec):
            continue  # it is only waiting to time out
        live = job.live or all_live
        node = root
        for level in levels:
            name = job.settings[level]
            node = node.children.setdefault(name, Node(level, name, weights.get((level, name), 1)))
            node.live |= live
        weight = _weight(job, basis, policy == interval.last.policy)
        node.children[id_] = Node("job", id_, weight, live, job=job)
    root.divide(1)
    return root


def dues(interval: Interval) -> dict[str, float | None]:
    """By job, under the policy in force. Under fifo nothing is due."""
    policy = interval.last.policy
    return {leaf.name: None if policy == "fifo" else leaf.due for leaf in plant(interval, policy).leaves()}


def _describe(node: Node, interval: Interval, limits: dict[tuple[str, str], Record]) -> dict[str, Any]:
    flow = Flow.total(leaf.job.flow for leaf in node.leaves() if leaf.job)
    settings = node.job.settings if node.job else limits.get((node.level, node.name), {})
    return {
        "level": node.level,
        "name": node.name,
        "weight": node.weight,
        "due": node.due,
        "actual": interval.actual_share(flow),
        "bytes_per_sec": round(flow.bytes_per_sec),
        "floor_bytes_per_sec": settings.get("floor_bytes_per_sec", 0),
        "cap_bytes_per_sec": settings.get("cap_bytes_per_sec", 0),
        "children": [_describe(child, interval, limits) for child in node.children.values()],
    }


def find(client: Client, params: dict[str, Any]) -> dict[str, Any]:
    if "policy" in params:
        parse_policy(params["policy"])
    interval = measure(client, params.get("interval", 1))
    policy = params.get("policy", interval.last.policy)
    if policy == "tbf" and interval.last.policy != "tbf":
        raise Error("tbf's shares follow from its rules, and cannot be foretold; bbctl tbf lists the rules")
    limits = {(limit["level"], limit["name"]): limit for limit in interval.last.limits}
    return {
        "policy": policy,
        "policy_in_force": interval.last.policy,
        "tree": _describe(plant(interval, policy, params["idle_too"]), interval, limits)["children"],
        "missed": interval.last.missed,
    }


def _rows(nodes: list[dict[str, Any]], stem: str, fifo: bool) -> Iterator[list[str]]:
    for node in nodes:
        last = node is nodes[-1]
        limits = [
            f"{kind} {format_size(rate)}/s"
            for kind in ("floor", "cap")
            if (rate := node[f"{kind}_bytes_per_sec"])
        ]
        yield [
            f"{stem}{'└─' if last else '├─'} {node['level']} {node['name'] or '(none)'}",
            f"{node['weight']:.6g}",
            "idle" if not node["due"] else "-" if fifo else f"{node['due']:.1%}",
            f"{node['actual']:.1%}",
            f"{format_size(node['bytes_per_sec'])}/s",
            ", ".join(limits),
        ]
        yield from _rows(node["children"], stem + ("   " if last else "│  "), fifo)


def view(result: Record) -> str:
    policy, in_force = result["policy"], result["policy_in_force"]
    if not result["tree"]:
        return f"{policy}: no jobs"
    rows = list(_rows(result["tree"], "", policy == "fifo"))
    heads = [policy, ">WEIGHT", ">DUE", ">ACTUAL", ">RATE", "LIMITS" if any(row[-1] for row in rows) else ""]
    lines = [render(heads, rows)]
    if policy == "fifo":
        lines.append("Under fifo nothing is due: whoever queues most gets most.")
    if policy != in_force:
        lines.append(f"Nothing was changed. ACTUAL and RATE are under {in_force}, which is in force.")
    return "\n".join(lines)
