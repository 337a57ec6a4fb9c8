"""Capacity quotas, with users by name."""

import pwd
from argparse import ArgumentTypeError
from typing import Any

from .rpc import Client
from .table import render
from .units import format_size, parse_count


def parse_owner(text: str) -> dict[str, Any]:
    """The RPC parameter that says whose quota it is."""
    if text.startswith("/"):
        return {"directory": text}
    try:
        return {"uid": parse_count(text) if text.isdigit() else pwd.getpwnam(text).pw_uid}
    except KeyError:
        raise ArgumentTypeError(f'"{text}" is not a user; give a name, a uid or a /DIRECTORY') from None


def set_limit(client: Client, params: dict[str, Any]) -> None:
    client.call("bbtarget_set_quota", {**params["owner"], "limit_bytes": params["limit_bytes"]})


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def view(quotas: list[dict[str, Any]]) -> str:
    rows = [
        [
            quota.get("directory") or _user_name(quota["uid"]),
            format_size(quota["used_bytes"]),
            format_size(quota["limit_bytes"]) if quota["limit_bytes"] else "-",
        ]
        for quota in quotas
    ]
    return render(["USER OR DIRECTORY", ">USED", ">LIMIT"], rows) if rows else "no quotas, and no data"
