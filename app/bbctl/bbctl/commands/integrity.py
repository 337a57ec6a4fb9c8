"""Checks of the store: the scrubber while the target runs, and fsck while it does not."""

import os
import sys
from pathlib import Path
from typing import Any

from ..command import Argument, Command
from ..rpc import Client, Error
from ..table import Record, render
from ..units import format_size


def view_scrub(result: Record) -> str:
    rows = [
        ["state", "running" if result["running"] else "idle"],
        ["passes", str(result["passes"])],
        ["checked", format_size(result["checked_bytes"])],
        ["damaged", f"{result['damaged_blocks']} blocks in {result['damaged_files']} files"],
    ]
    return render(["", ""], rows)


def run_fsck(_: Client, params: dict[str, Any]) -> None:
    """It becomes bbfsck, which lies beside bbctl."""
    program = Path(sys.argv[0]).resolve().with_name("bbfsck")
    options = ["--salvage", params["salvage"]] if "salvage" in params else []
    try:
        os.execv(program, [program, *options, "--", *params["devices"]])
    except OSError as error:
        raise Error(f"cannot run {program}: {error.strerror}; install it beside bbctl") from None


COMMANDS = (
    Command(
        "scrub",
        "show the scrubber's latest pass over the data, or start or stop one",
        "bbtarget_scrub",
        [Argument("ACTION", "action", "start or stop", choices=("start", "stop"), optional=True)],
        examples=["", "start"],
        query=("bbtarget_get_scrub", view_scrub),
    ),
    Command(
        "fsck",
        "check the devices of a stopped target, and change nothing on them",
        run_fsck,
        [
            Argument("DEVICE", "devices", "every file or block device of the store", many=True),
            Argument("--salvage", "salvage", "copy what is readable into this new directory", metavar="DIR"),
        ],
        examples=["/dev/nvme0n1", "--salvage /scratch/saved /dev/nvme0n1 /dev/nvme1n1"],
        local=True,
    ),
)
