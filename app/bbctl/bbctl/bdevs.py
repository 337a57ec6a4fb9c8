"""A job's bdevs: a file of the store, or the QoS plugin on another bdev."""

from typing import Any

from .rpc import Client, Error
from .table import render
from .units import format_size

# A bdev's product name, which also names its RPC methods and its details.
KINDS = ("bbfs", "fairshare")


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
        client.call("bdev_bbfs_create", {**common, "path": params.get("path", f"/{name}.img")})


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
