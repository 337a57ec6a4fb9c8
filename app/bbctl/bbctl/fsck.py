"""The one command that needs no target: it becomes bbfsck, which lies beside bbctl."""

import os
import sys
from pathlib import Path
from typing import Any

from .rpc import Client, Error


def run(_: Client, params: dict[str, Any]) -> None:
    program = Path(sys.argv[0]).resolve().with_name("bbfsck")
    options = ["--salvage", params["salvage"]] if "salvage" in params else []
    try:
        os.execv(program, [program, *options, "--", *params["devices"]])
    except OSError as error:
        raise Error(f"cannot run {program}: {error.strerror}; install it beside bbctl") from None
