"""Capacity quotas, with users by name."""

import contextlib
import pwd
from argparse import ArgumentTypeError
from typing import Any

from ..cluster import Relayed, push_settings, report_missed
from ..command import Argument, Command
from ..rpc import Client, Error
from ..table import render
from ..units import format_size, parse_count, parse_size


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
    # A target that does not have the directory passes the call to the root, from where it spreads.
    if "directory" in params["owner"] and (root := client.call("bbtarget_get_cluster").get("root")):
        with contextlib.suppress(Error):
            push_settings(Relayed(client, root))
    report_missed(client)


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def view(quotas: list[dict[str, Any]]) -> str:
    rows = [
        [
            quota.get("directory") or user_name(quota["uid"]),
            format_size(quota["used_bytes"]),
            format_size(quota["limit_bytes"]) if quota["limit_bytes"] else "-",
        ]
        for quota in quotas
    ]
    return render(["USER OR DIRECTORY", ">USED", ">LIMIT"], rows) if rows else "no quotas, and no data"


COMMANDS = (
    Command(
        "quotas",
        "list the space that users and directories have, and may have",
        "bbtarget_get_quotas",
        view=view,
    ),
    Command(
        "set-quota",
        "limit the space of a user or a top-level directory",
        set_limit,
        [
            Argument(
                "USER|/DIRECTORY",
                "owner",
                "a user's name or uid, or a path from the store's root",
                parse_owner,
            ),
            Argument("SIZE", "limit_bytes", "the limit; 0 clears it", parse_size),
        ],
        examples=["nobody 500G", "1500 1T", "/climate 2T"],
    ),
)
