"""Calls that remove files. The target would go on after Ctrl-C or the timeout, unless it were told."""

import secrets
import signal
from typing import Any

from .rpc import Client, Error, Unreachable

METHODS = frozenset({"bbtarget_purge", "bbtarget_remove_directory"})


def call(client: Client, method: str, params: dict[str, Any]) -> Any:
    tag = params.get("tag", 1 + secrets.randbits(52))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return client.call(method, {**params, "tag": tag})
    except (KeyboardInterrupt, Unreachable) as cause:
        signal.signal(signal.SIGINT, before)
        client.call("bbtarget_cancel_removal", {"tag": tag})
        why = "interrupted" if isinstance(cause, KeyboardInterrupt) else "no answer in time"
        raise Error(f"{why}, and stopped; what has been removed is gone") from None
    finally:
        signal.signal(signal.SIGINT, before)
