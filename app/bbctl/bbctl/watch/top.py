"""bbctl top: targets, users and jobs, on a whole screen or as plain text."""

import contextlib
import curses
import itertools
import json
import locale
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from ..rpc import Client, Error
from ..table import Record, printable, render
from ..units import format_size, format_time
from . import shares
from .sample import Flow, Interval, take

SECTIONS = {"t": "targets", "u": "users", "j": "jobs"}
ORDERS: dict[str, Callable[[Record], float]] = {
    "share": lambda row: row["actual"],
    "bandwidth": lambda row: row["read_bytes_per_sec"] + row["write_bytes_per_sec"],
    "operations": lambda row: row["ops_per_sec"],
    "queue": lambda row: row["queued"],
    "p99": lambda row: row["latency_p99_us"],
}
KEYS = "q quit  s sort  t targets  u users  j jobs  a all"
_FLOW_HEADS = [">READ/s", ">WRITE/s", ">OPS/s", ">QUEUE", ">P99"]


def describe(interval: Interval) -> dict[str, Any]:
    """What is shown, as --json gives it."""
    dues = shares.dues(interval)

    def figures(flow: Flow) -> dict[str, Any]:
        return {"actual": interval.actual_share(flow), **asdict(flow)}

    users: dict[str, list[str]] = {}
    jobs = {id_: job for id_, job in interval.jobs.items() if job.active or job.flow.ops_per_sec}
    for id_, job in jobs.items():
        users.setdefault(job.settings["user"], []).append(id_)
    fifo = interval.last.policy == "fifo"
    return {
        "policy": interval.last.policy,
        "targets": [
            {
                "name": name,
                "clients": reading.status["clients"],
                "reactors_busy": interval.reactors_busy[name],
                **figures(interval.flows[name]),
            }
            for name, reading in interval.last.targets.items()
        ],
        "users": [
            {
                "name": name,
                "jobs": len(ids),
                "due": None if fifo else sum(dues[id_] or 0 for id_ in ids),
                **figures(Flow.total(jobs[id_].flow for id_ in ids)),
            }
            for name, ids in users.items()
        ],
        "jobs": [
            {"id": id_, "user": job.settings["user"], "due": dues[id_], **figures(job.flow)}
            for id_, job in jobs.items()
        ],
        "missed": interval.last.missed,
    }


def _flow_cells(row: Record) -> list[str]:
    return [
        format_size(round(row["read_bytes_per_sec"])),
        format_size(round(row["write_bytes_per_sec"])),
        f"{row['ops_per_sec']:.0f}",
        str(row["queued"]),
        format_time(row["latency_p99_us"]) if row["latency_p99_us"] else "-",
    ]


def _share_cells(row: Record) -> list[str]:
    return ["-" if row["due"] is None else f"{row['due']:.1%}", f"{row['actual']:.1%}", *_flow_cells(row)]


def _tables(frame: Record, order: str, name_width: int | None = None) -> dict[str, list[str]]:
    def short(name: str) -> str:
        name = printable(name)
        return name if name_width is None or len(name) <= name_width else f"{name[: name_width - 1]}+"

    targets, users, jobs = (sorted(frame[key], key=ORDERS[order], reverse=True) for key in SECTIONS.values())
    target_rows = [[short(name), "down", *[""] * 7] for name in frame["missed"]] + [
        [short(t["name"]), f"{min(t['device'], 1):.0%}", f"{t['reactors_busy']:.0%}", str(t["clients"])]
        + _flow_cells(t)
        for t in targets
    ]
    tables = {
        "targets": render(["TARGET", ">DEVICE", ">CPU", ">CLIENTS", *_FLOW_HEADS], target_rows),
        "users": render(
            ["USER", ">JOBS", ">DUE", ">ACTUAL", *_FLOW_HEADS],
            ([short(user["name"]), str(user["jobs"]), *_share_cells(user)] for user in users),
        ),
        "jobs": render(
            ["JOB", "USER", ">DUE", ">ACTUAL", *_FLOW_HEADS],
            ([short(job["id"]), short(job["user"]), *_share_cells(job)] for job in jobs),
        ),
    }
    return {key: text.splitlines() for key, text in tables.items()}


def _title(frame: Record, order: str) -> str:
    read, written = (
        format_size(round(sum(target[f"{kind}_bytes_per_sec"] for target in frame["targets"])))
        for kind in ("read", "write")
    )
    return f"{time.strftime('%T')}  {frame['policy']}  read {read}/s  write {written}/s  sorted by {order}"


def _frames(client: Client, pause: Callable[[], None]) -> Iterator[dict[str, Any]]:
    last = take(client)
    while True:
        pause()
        first, last = last, take(client)
        yield describe(Interval(first, last))


def _fit(tables: list[list[str]], height: int) -> list[list[str]]:
    """Short tables stay whole, and the others share what is left. A line lies between two."""
    room = height - len(tables) + 1
    heights = {}
    for place, index in enumerate(sorted(range(len(tables)), key=lambda each: len(tables[each]))):
        heights[index] = min(len(tables[index]), max(0, room) // (len(tables) - place))
        room -= heights[index]
    return [
        [*lines[: heights[i] - 1], f"... {len(lines) - heights[i] + 1} more"]
        if 2 < heights[i] < len(lines)
        else lines[: heights[i]]
        for i, lines in enumerate(tables)
    ]


class _Screen:
    def __init__(self, window: "curses.window", seconds: float, order: str) -> None:
        self.window = window
        self.seconds = seconds
        self.order = order
        self.shown = list(SECTIONS.values())
        self.frame: Record | None = None
        self.note = "measuring"

    def put(self, y: int, text: str, look: int = curses.A_NORMAL) -> None:
        width = self.window.getmaxyx()[1]
        # Writing the last cell, or in a window that has just shrunk, is an error to curses.
        with contextlib.suppress(curses.error):
            self.window.addnstr(y, 0, text.ljust(width), width, look)

    def draw(self) -> None:
        height, width = self.window.getmaxyx()
        self.window.erase()
        self.put(0, _title(self.frame, self.order) if self.frame else self.note, curses.A_BOLD)
        if self.frame:
            tables = _tables(self.frame, self.order, max(8, (width - 60) // 2))
            y = 2
            for lines in _fit([tables[key] for key in self.shown], height - 3):
                for index, line in enumerate(lines):
                    self.put(y + index, line, curses.A_NORMAL if index else curses.A_REVERSE)
                y += len(lines) + 1
        self.put(height - 1, KEYS, curses.A_DIM)
        self.window.refresh()

    def pause(self) -> None:
        """Follows the keys for an interval."""
        deadline = time.monotonic() + self.seconds
        while (left := deadline - time.monotonic()) > 0:
            self.draw()
            self.window.timeout(int(left * 1000) + 1)
            key = chr(max(0, self.window.getch()))
            if key == "q":
                raise KeyboardInterrupt
            if key == "s":
                self.order = [*ORDERS, *ORDERS][list(ORDERS).index(self.order) + 1]
            elif key == "a" or key in SECTIONS:
                self.shown = [SECTIONS[key]] if key in SECTIONS else list(SECTIONS.values())

    def watch(self, client: Client) -> None:
        """It outlasts a restart of the target."""
        with contextlib.suppress(curses.error):
            curses.use_default_colors()
            curses.curs_set(0)
        while True:
            try:
                for self.frame in _frames(client, self.pause):  # noqa: B020
                    pass
            except Error as error:
                self.frame, self.note = None, printable(str(error))
                self.pause()


def run(client: Client, params: dict[str, Any]) -> None:
    seconds, order = params.get("interval", 1), params.get("sort", "share")
    if params["json"] or "count" in params or not (sys.stdin.isatty() and sys.stdout.isatty()):
        frames = _frames(client, lambda: time.sleep(seconds))
        for number, frame in enumerate(itertools.islice(frames, params.get("count", 1) or None)):
            parts = [_title(frame, order), *map("\n".join, _tables(frame, order).values())]
            print(
                json.dumps(frame) if params["json"] else "\n" * bool(number) + "\n\n".join(parts), flush=True
            )
        return
    client.call("bbtarget_get_status")
    with contextlib.suppress(locale.Error):
        locale.setlocale(locale.LC_CTYPE, "")
    try:
        # With the default action for Ctrl-C, curses itself restores the terminal.
        curses.wrapper(lambda window: _Screen(window, seconds, order).watch(client))
    except KeyboardInterrupt:
        pass
    except curses.error as error:
        raise Error(f"cannot use this terminal ({error}); set TERM, or pass --count") from None
