"""An export: a job's bdev as the only namespace of a subsystem that one NVMe-oF host may connect to."""

import contextlib
import ipaddress
import re
import shlex
from argparse import ArgumentTypeError
from collections.abc import Iterator
from typing import Any

from ..command import Argument, Command
from ..rpc import Client, Error, RpcError
from ..table import render
from ..units import parse_between
from . import bdevs

NQN_PREFIX = "nqn.2016-06.io.spdk:bbtarget."
DEFAULT_PORT = 4420
DEFAULT_QUEUES = 2
DEFAULT_DEPTH = 64
COMMAND_BYTES = 128 * 1024
# A host that reconnects may find its old controller still there.
CONTROLLERS = 2
# What SPDK's threads keep of the buffer pools for themselves. app/bbtarget/memory.c adds as much.
CACHED_BY_REACTOR = {"large_pool_count": 128, "small_pool_count": 640}


def parse_nqn(text: str) -> str:
    if not re.fullmatch(r"nqn\.\d{4}-\d\d\.[!-~]{1,211}", text):
        raise ArgumentTypeError(f'"{text}" is not an NQN; a Linux host has its own in /etc/nvme/hostnqn')
    return text


def parse_queues(text: str) -> int:
    return parse_between(text, 1, 1024)


def parse_depth(text: str) -> int:
    return parse_between(text, 2, 4096)


def parse_address(text: str) -> dict[str, str]:
    match = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::([0-9]{1,5}))?", text)
    with contextlib.suppress(ValueError):
        if match and 0 < (port := int(match[3] or DEFAULT_PORT)) < 65536:
            host = ipaddress.ip_address(match[1] or match[2])
            if not host.is_unspecified:
                return {"adrfam": f"IPv{host.version}", "traddr": str(host), "trsvcid": str(port)}
    raise ArgumentTypeError(f'"{text}" is not one address of the target, such as 10.0.0.5 or [fd00::5]:4420')


def own_address(client: Client) -> dict[str, str]:
    host = client.call("bbtarget_get_status")["listen"].rpartition(":")[0]
    try:
        return parse_address(host)
    except ArgumentTypeError:
        raise Error(
            "the target listens on all its addresses; give the one for this host with --listen"
        ) from None


@contextlib.contextmanager
def explained(what: str) -> Iterator[None]:
    """SPDK's own methods mostly answer "Invalid parameters", and give the cause in the log."""
    try:
        yield
    except RpcError as error:
        raise Error(f"{what} ({error}); the target's log says more") from None


def transport_options(trtype: str, params: dict[str, Any]) -> dict[str, Any]:
    return {
        "trtype": trtype,
        "max_io_qpairs_per_ctrlr": params.get("queues", DEFAULT_QUEUES),
        "max_queue_depth": params.get("depth", DEFAULT_DEPTH),
        "max_io_size": COMMAND_BYTES,
        "io_unit_size": COMMAND_BYTES,
        "num_shared_buffers": 512,
        "buf_cache_size": 16,
        # Commands that wait would fill a shared receive queue too.
        **({"no_srq": True} if trtype == "RDMA" else {}),
    }


def most_buffers(transport: dict[str, Any]) -> int:
    """That one host can hold."""
    commands = CONTROLLERS * transport["max_io_qpairs_per_ctrlr"] * transport["max_queue_depth"]
    return int(commands * -(-transport["max_io_size"] // transport["io_unit_size"]))


def check_buffers(client: Client, transports: dict[str, dict[str, Any]], trtype: str) -> None:
    """A command that waits for its turn keeps its buffer, so there must be enough for all to wait at once."""
    hosts = [trtype, *(each["transport"].upper() for each in find_all(client) if each["transport"])]
    needed = sum(most_buffers(transports[each]) for each in hosts)
    reactors = len(client.call("framework_get_reactors")["reactors"])
    (pools,) = (call["params"] for call in client.call("framework_get_config", {"name": "iobuf"}))
    for pool, cached in CACHED_BY_REACTOR.items():
        if len(hosts) > 1 and (total := needed + cached * reactors) > pools[pool]:
            raise Error(
                f"{len(hosts)} hosts need {total} buffers, or a throttled one could starve the rest, and the "
                f"target has {pools[pool]}; raise {pool} in its --json file, or pass --overcommit"
            )


def provide_transport(client: Client, trtype: str, params: dict[str, Any]) -> None:
    wanted = transport_options(trtype, params)
    existing = {each["trtype"]: each for each in client.call("nvmf_get_transports")}
    for option, key in (("queues", "max_io_qpairs_per_ctrlr"), ("depth", "max_queue_depth")):
        if option in params and (fixed := existing.get(trtype, wanted)[key]) != params[option]:
            raise Error(f"all {trtype} hosts have --{option} {fixed} until the target restarts; leave it out")
    if not params.get("overcommit"):
        check_buffers(client, {trtype: wanted, **existing}, trtype)
    if trtype not in existing:
        with explained(f"cannot start the {trtype} transport"):
            client.call("nvmf_create_transport", wanted)


def create(client: Client, params: dict[str, Any]) -> dict[str, Any]:
    name, host = params["name"], params["host"]
    nqn = NQN_PREFIX + name
    trtype = params.get("transport", "tcp").upper()
    address = {"trtype": trtype, **(params.get("listen") or own_address(client))}
    if any(each["nqn"] == nqn for each in client.call("nvmf_get_subsystems")):
        raise Error(f'"{name}" is exported already; choose another name, or unexport it first')
    provide_transport(client, trtype, params)
    with contextlib.ExitStack() as undo:
        with explained(f"cannot make the subsystem {nqn}"):
            names = {"nqn": nqn, "model_number": "bbtarget", "serial_number": name[-20:]}
            client.call("nvmf_create_subsystem", {**names, "max_cntlid": CONTROLLERS})
        undo.callback(client.call, "nvmf_delete_subsystem", {"nqn": nqn})
        with explained(f"cannot listen for {trtype} on {address['traddr']} port {address['trsvcid']}"):
            client.call("nvmf_subsystem_add_listener", {"nqn": nqn, "listen_address": address})
        with explained(f"cannot admit the host {host}"):
            client.call("nvmf_subsystem_add_host", {"nqn": nqn, "host": host})
        # Late, because it may make a file, which is never taken back.
        bdevs.create(client, params)
        undo.callback(bdevs.delete, client, params)
        with explained(f"cannot make {name} a namespace"):
            client.call("nvmf_subsystem_add_ns", {"nqn": nqn, "namespace": {"bdev_name": name}})
        undo.pop_all()
    return next(each for each in find_all(client) if each["name"] == name)


def describe(subsystem: dict[str, Any]) -> dict[str, Any]:
    address: dict[str, str] = next(iter(subsystem["listen_addresses"]), {})
    return {
        "nqn": subsystem["nqn"],
        "host": next((host["nqn"] for host in subsystem["hosts"]), ""),
        "transport": address.get("trtype", "").lower(),
        "address": address.get("traddr", ""),
        "port": int(address.get("trsvcid", 0)),
    }


def find_all(client: Client, _: object = None) -> list[dict[str, Any]]:
    """Also the jobs' bdevs that were made namespaces by other means."""
    by_name = {bdev["name"]: bdev for bdev in bdevs.find_all(client)}
    return [
        {**by_name[namespace["bdev_name"]], **describe(subsystem)}
        for subsystem in client.call("nvmf_get_subsystems")
        for namespace in subsystem.get("namespaces", [])
        if namespace["bdev_name"] in by_name
    ]


def delete(client: Client, params: dict[str, Any]) -> None:
    nqn = NQN_PREFIX + params["name"]
    subsystem = next((each for each in client.call("nvmf_get_subsystems") if each["nqn"] == nqn), None)
    if subsystem is None:
        raise Error(f'bbctl export has made no "{params["name"]}"; bbctl exports lists them')
    # The bdev goes first: the subsystem would wait for every command under a cap to have its turn.
    if any(each["bdev_name"] == params["name"] for each in subsystem["namespaces"]):
        bdevs.delete(client, params)
    client.call("nvmf_delete_subsystem", {"nqn": nqn})


def connect_line(export: dict[str, Any]) -> str:
    options = {"-t": "transport", "-a": "address", "-s": "port", "-n": "nqn", "-q": "host"}
    words = [word for option, key in options.items() for word in (option, str(export[key]))]
    return shlex.join(["nvme", "connect", *words])


def view(found: list[dict[str, Any]]) -> str:
    rows = (
        [*bdevs.cells(each), f"{each['transport']} {each['address']} {each['port']}", each["host"]]
        for each in found
    )
    return render([*bdevs.HEADS, "LISTENS", "HOST"], rows)


COMMANDS = (
    Command(
        "export",
        "give one NVMe-oF host a namespace, and print the command that connects to it",
        create,
        [
            bdevs.BDEV_NAME,
            Argument("--host", "host", "the host's NQN", parse_nqn, required=True, metavar="NQN"),
            *bdevs.BDEV,
            Argument("--transport", "transport", "the transport (tcp)", choices=("tcp", "rdma")),
            Argument(
                "--listen",
                "listen",
                f"where the host connects (the target's address, port {DEFAULT_PORT})",
                parse_address,
                metavar="ADDRESS[:PORT]",
            ),
            Argument(
                "--queues",
                "queues",
                f"I/O queues of each host ({DEFAULT_QUEUES})",
                parse_queues,
                metavar="N",
            ),
            Argument(
                "--depth",
                "depth",
                f"commands in each queue ({DEFAULT_DEPTH})",
                parse_depth,
                metavar="N",
            ),
            Argument("--overcommit", "overcommit", "go on although buffers may run short", flag=True),
        ],
        examples=["scratch7 --size 100G --host nqn.2014-08.org.example:node7"],
        view=connect_line,
    ),
    Command("exports", "list the jobs' namespaces and their hosts", find_all, view=view),
    Command(
        "unexport",
        "disconnect an export's host and remove its bdev; the data stays",
        delete,
        [bdevs.BDEV_NAME],
        examples=["scratch7"],
    ),
)
