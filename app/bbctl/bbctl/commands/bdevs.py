"""A job's bdevs: a file of the store, or the QoS plugin on another bdev."""

import re
from argparse import ArgumentTypeError
from typing import Any

from ..command import Argument, Command
from ..rpc import Client, Error
from ..table import render
from ..units import format_size, parse_size

# A bdev's product name, which also names its RPC methods and its details.
KINDS = ("bbfs", "fairshare")


def parse_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", text):
        raise ArgumentTypeError(f'"{text}" is not a name of up to 100 letters, digits, ".", "_" and "-"')
    return text


def create(client: Client, params: dict[str, Any]) -> None:
    name = params["name"]
    common = {"name": name, "job": params.get("job", name), "size_bytes": params.get("size_bytes", 0)}
    if "base" in params and "path" in params:
        raise Error("a bdev stands on a file or on another bdev; give --path or --base, not both")
    if "base" in params:
        place = {"base_bdev_name": params["base"], "offset_bytes": params.get("offset_bytes", 0)}
        client.call("bdev_fairshare_create", {**common, **place})
    elif "offset_bytes" in params:
        raise Error("--offset is a place on another bdev; give --base too")
    else:
        # Anyone can make a file under the default name beforehand.
        file = {"path": params.get("path", f"/{name}.img"), "must_be_own": "path" not in params}
        client.call("bdev_bbfs_create", {**common, **file})


def find_all(client: Client, _: object = None) -> list[dict[str, Any]]:
    return [
        {
            "kind": kind,
            **bdev["driver_specific"][kind],
            "size_bytes": bdev["block_size"] * bdev["num_blocks"],
        }
        for bdev in client.call("bdev_get_bdevs")
        if (kind := bdev["product_name"]) in KINDS
    ]


def delete(client: Client, params: dict[str, Any]) -> None:
    kinds = {bdev["name"]: bdev["kind"] for bdev in find_all(client)}
    if params["name"] not in kinds:
        raise Error(f'no job has a bdev "{params["name"]}"; bbctl bdevs lists them')
    client.call(f"bdev_{kinds[params['name']]}_delete", {"name": params["name"]})


HEADS = ["NAME", "JOB", ">SIZE", "ON"]


def cells(bdev: dict[str, Any]) -> list[str]:
    offset = f" from {format_size(bdev['offset_bytes'])}" if bdev.get("offset_bytes") else ""
    place = bdev.get("path") or f"bdev {bdev['base_bdev_name']}{offset}"
    return [bdev["name"], bdev["job"], format_size(bdev["size_bytes"]), place]


def view(found: list[dict[str, Any]]) -> str:
    return render(HEADS, map(cells, found))


BDEV_NAME = Argument("NAME", "name", "the bdev's name", parse_name)
BDEV = (
    Argument("--size", "size_bytes", "its size; else all of the file or base", parse_size, metavar="SIZE"),
    Argument("--job", "job", "the job that its I/O counts to (NAME)", metavar="ID"),
    Argument("--path", "path", "its file, from the store's root (/NAME.img)", metavar="PATH"),
    Argument("--base", "base", "a bdev to stand on in place of a file", metavar="BDEV"),
    Argument("--offset", "offset_bytes", "where on the base it starts (0)", parse_size, metavar="SIZE"),
)


COMMANDS = (
    Command("bdevs", "list the jobs' bdevs", find_all, view=view),
    Command(
        "create-bdev",
        "make a job's bdev, for a subsystem that you set up yourself",
        create,
        [BDEV_NAME, *BDEV],
        examples=["scratch7 --size 100G", "half --base Nvme0n1 --size 1T --job 1234"],
    ),
    Command("delete-bdev", "remove a job's bdev; the data stays", delete, [BDEV_NAME], examples=["half"]),
)
