"""RPC results as text for people."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .table import render
from .units import format_size, format_time

Record = Mapping[str, Any]
# A head as render() takes it, a key of the record, and how its value is shown.
Column = tuple[str, str, Callable[[Any], str]]


def as_json(result: Any) -> str:
    return json.dumps(result, indent=2)


def _yes_no(value: bool) -> str:
    return "yes" if value else "no"


def _percent(fraction: float) -> str:
    return f"{fraction:.1%}"


def _rate(bytes_per_sec: int) -> str:
    return f"{format_size(bytes_per_sec)}/s" if bytes_per_sec else "-"


def _count(count: int) -> str:
    return str(count or "-")


def _nanoseconds(time_ns: int) -> str:
    return format_time(time_ns / 1000)


_LIMITS: list[Column] = [
    (">FLOOR", "floor_bytes_per_sec", _rate),
    (">CAP", "cap_bytes_per_sec", _rate),
    (">FLOOR IOPS", "floor_ios_per_sec", _count),
    (">CAP IOPS", "cap_ios_per_sec", _count),
    (">BURST", "burst_ms", lambda time_ms: format_time(time_ms * 1000) if time_ms else "-"),
]
_LIMIT_KEYS = [key for _, key, _ in _LIMITS]


def _table(records: Sequence[Record], columns: Sequence[Column], if_used: Sequence[str] = ()) -> str:
    """A column whose key is in `if_used` is left out while no record has a value for it."""
    shown = [each for each in columns if each[1] not in if_used or any(r.get(each[1]) for r in records)]
    rows = [["-" if r.get(key) in (None, "") else show(r[key]) for _, key, show in shown] for r in records]
    return render([head for head, _, _ in shown], rows)


def status(result: Record) -> str:
    total, free = result["total_bytes"], result["free_bytes"]
    by_fabric, by_control = format_size(result["fabric_bytes"]), format_size(result["control_bytes"])
    rows = [
        ["state", "ready" if result["ready"] else "not ready"],
        ["version", result["version"]],
        ["listen", result["listen"]],
        ["fabric", result["fabric"]],
        *(
            ["device", f"{device['name']} ({format_size(device['size_bytes'])})"]
            for device in result["devices"]
        ),
        ["space", f"{format_size(free)} free of {format_size(total)}"],
        ["files", f"{result['files']}, {result['open_files']} open"],
        ["clients", str(result["clients"])],
        ["carried", f"{by_fabric} by fabric, {by_control} by control sockets"],
    ]
    return render(["", ""], rows)


def scrub(result: Record) -> str:
    rows = [
        ["state", "running" if result["running"] else "idle"],
        ["passes", str(result["passes"])],
        ["checked", format_size(result["checked_bytes"])],
        ["damaged", f"{result['damaged_blocks']} blocks in {result['damaged_files']} files"],
    ]
    return render(["", ""], rows)


def policy(result: Record) -> str:
    return str(result["policy"])


def jobs(result: Sequence[Record]) -> str:
    if not result:
        return "no jobs"
    columns: list[Column] = [
        ("JOB", "id", str),
        ("USER", "user", str),
        ("GROUP", "group", str),
        ("ACCOUNT", "account", str),
        (">SIZE", "size", str),
        ("ACTIVE", "active", _yes_no),
        (">SHARE", "share", _percent),
        *_LIMITS,
        (">READ", "read_bytes", format_size),
        (">WRITTEN", "write_bytes", format_size),
        (">OPS", "ops", str),
        (">QUEUED", "queued", str),
        (">P99", "latency_p99_us", format_time),
    ]
    ordered = sorted(result, key=lambda job: (not job["active"], -job["share"], job["id"]))
    return _table(ordered, columns, ["account", *_LIMIT_KEYS])


def limits(result: Sequence[Record]) -> str:
    columns: list[Column] = [
        ("LEVEL", "level", str),
        ("NAME", "name", str),
        (">WEIGHT", "weight", str),
        *_LIMITS,
    ]
    return _table(result, columns, _LIMIT_KEYS) if result else "no limits"


def rules(result: Sequence[Record]) -> str:
    columns: list[Column] = [
        ("NAME", "name", str),
        ("MATCHES", "expression", str),
        (">RATE", "ios_per_sec", str),
        ("REALTIME", "realtime", _yes_no),
    ]
    return _table(result, columns, ["realtime"])


def options(result: Record) -> str:
    """Spelt as set-options takes them."""
    words = {
        key: ("on" if value else "off") if isinstance(value, bool) else str(value)
        for key, value in result.items()
    }
    return render(["", ""], [[key.replace("_", "-"), word] for key, word in words.items()])


def costs(result: Record) -> str:
    columns: list[Column] = [
        ("DEVICE", "name", str),
        (">READ", "read_bytes_per_sec", _rate),
        (">WRITE", "write_bytes_per_sec", _rate),
        (">READ OP", "read_op_ns", _nanoseconds),
        (">WRITE OP", "write_op_ns", _nanoseconds),
        (">META OP", "meta_op_ns", _nanoseconds),
        (">BUDGET", "budget_us", format_time),
    ]
    fixed = {key: value for key, value in result["fixed"].items() if value}
    return _table([*result["devices"], *([{"name": "(fixed)", **fixed}] if fixed else [])], columns)


def reactors(result: Sequence[Record]) -> str:
    columns: list[Column] = [
        (">CORE", "core", str),
        ("IDLE", "idle", str),
        (">BATCH", "batch", str),
        (">BUDGET", "budget_us", format_time),
        (">CONNECTIONS", "connections", str),
        (">QUEUED", "queued", str),
        (">IN FLIGHT", "in_flight", str),
        (">REQUESTS", "requests", str),
        (">READ", "read_bytes", format_size),
        (">WRITTEN", "write_bytes", format_size),
        (">BUSY", "busy", _percent),
    ]
    return _table([{**r, "busy": r["busy_us"] / (r["busy_us"] + r["idle_us"] or 1)} for r in result], columns)
