"""
The methods as commands of SPDK's own client, with SPDK's spelling: an option for each parameter's key.

    PYTHONPATH=$(command -v bbctl) spdk-rpc --plugin bbctl.plugin fairshare_get_jobs
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .cli import add_argument
from .command import Argument
from .commands import COMMANDS
from .units import parse_count, parse_size

_NAME = Argument("NAME", "name", "the bdev's name")
_BDEV = [_NAME, Argument("--job", "job", "its job"), Argument("--size", "size_bytes", "its size", parse_size)]
_UID = Argument("--uid", "uid", "a user's number", parse_count)
_TIMEOUT = Argument("--timeout", "timeout_ms", "how long to wait for each target", parse_count)

# Those for which bbctl has a command that does more than call them.
OTHERS: dict[str, tuple[str, Sequence[Argument]]] = {
    "bdev_fairshare_create": (
        "make a job's bdev on another bdev",
        [
            *_BDEV,
            Argument("--base", "base_bdev_name", "the bdev that it stands on", required=True),
            Argument("--offset", "offset_bytes", "where on that it starts", parse_size),
        ],
    ),
    "bbtarget_drain": (
        "start or stop emptying this target",
        [Argument("ACTION", "action", "start or stop", choices=("start", "stop"))],
    ),
    "bbtarget_get_drain": ("show how far the emptying of this target has come", []),
    "bbtarget_write_off": ("remove a target that is down for good", [Argument("NAME", "name", "its name")]),
    "bdev_fairshare_delete": ("remove a bdev that bdev_fairshare_create made", [_NAME]),
    "bdev_bbfs_create": (
        "make a job's bdev on a file of the store",
        [*_BDEV, Argument("--path", "path", "the file, from the store's root", required=True)],
    ),
    "bdev_bbfs_delete": ("remove a bdev that bdev_bbfs_create made", [_NAME]),
    "bbtarget_set_quota": (
        "limit the space of a user or a top-level directory",
        [
            Argument("SIZE", "limit_bytes", "the limit; 0 clears it", parse_size),
            _UID,
            Argument("--directory", "directory", "a top-level directory"),
        ],
    ),
    "bbtarget_cancel_removal": (
        "stop the purge or removal that was begun with this tag",
        [Argument("TAG", "tag", "its number", parse_count)],
    ),
    "bbtarget_make_directory": (
        "make a top-level directory for a user",
        [
            Argument("PATH", "path", "its path from the store's root"),
            replace(_UID, required=True),
            Argument("--gid", "gid", "its group's number", parse_count, required=True),
            Argument("--mode", "mode", "its permissions, in decimal", parse_count),
        ],
    ),
    "bbtarget_evict_job": (
        "disconnect a job's clients from this target, and keep them out",
        [
            Argument("ID", "id", "the job's id"),
            Argument("--duration", "duration_sec", "for how long; 0 lets them in again", parse_count),
        ],
    ),
    "bbtarget_relay": (
        "call a method on other targets of the cluster",
        [
            Argument("METHOD", "method", "the method"),
            Argument("--params", "params", "its parameters, as a JSON object"),
            Argument("--targets", "targets", "names, with commas (all)"),
            _TIMEOUT,
        ],
    ),
    "bbtarget_push_settings": ("wait until every target has the latest settings from this one", [_TIMEOUT]),
    "bbtarget_get_accounting": ("list this target's records of the jobs that have ended", []),
}


def methods() -> dict[str, tuple[str, Sequence[Argument]]]:
    """Each one's help and arguments."""
    found = dict(OTHERS)
    for command in COMMANDS:
        if isinstance(command.method, str):
            found[command.method] = command.help, command.arguments
        if command.query and isinstance(command.query[0], str):
            found[command.query[0]] = f"the query of bbctl {command.name}", []
    return found


def _call(method: str, arguments: Sequence[Argument], given: argparse.Namespace) -> None:
    values = {each.key: getattr(given, f"bb_{each.key}") for each in arguments}
    params = {key: value for key, value in values.items() if value is not None}
    print(json.dumps(given.client.call(method, params or None), indent=2))


def spdk_rpc_plugin_initialize(subparsers: Any) -> None:
    for method, (help_, arguments) in sorted(methods().items()):
        parser = subparsers.add_parser(method, help=help_)
        for each in arguments:
            word = f"--{each.key.replace('_', '-')}" if each.word.startswith("-") else each.word
            # SPDK's own options share the namespace.
            add_argument(parser, replace(each, word=word, key=f"bb_{each.key}"))
        parser.set_defaults(func=partial(_call, method, arguments))
