"""What both experiments read off a process, and the rows that they report."""

import re
from pathlib import Path
from typing import NamedTuple

from ..process import Process

MIB = 1 << 20


class Row(NamedTuple):
    what: str
    goal: str
    measured: str
    met: bool | None = None  # None where there is no goal, or the run is too small to judge it


def resident_bytes(process: Process) -> int:
    found = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    if found is None:
        raise process.failure("has ended")
    return int(found[1]) * 1024


def descriptor_count(process: Process) -> int:
    return sum(1 for _ in Path(f"/proc/{process.pid}/fd").iterdir())
