"""Targets on an allocation's nodes, and the variables that lead programs to them."""

import contextlib
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import agent
from .allocation import Allocation, Node
from .channel import Failure

ORDERS = ("arrival", "aggregate", "shortest")
PEERS_TIMEOUT_SEC = 120


@dataclass(frozen=True)
class Target:
    name: str
    node: Node
    address: str

    def rpc(self, method: str, /, **params: Any) -> Any:
        return self.node.channel.ask("rpc", address=self.address, method=method, params=params)["result"]


def divide(nodes: Sequence[Node], count: int) -> tuple[list[Node], list[Node]]:
    """
    A node for each of `count` targets, and the nodes that are left to compute. The targets take the last
    nodes, and share them if that would leave none. A lone node does both.
    """
    kept = max(len(nodes) - count, 1)
    serving = nodes[kept:] or nodes
    return [serving[index % len(serving)] for index in range(count)], list(nodes[:kept])


def _auth_words(auth: str) -> list[str]:
    words = ["--auth", auth]
    if auth == "munge" and (socket := os.environ.get("BBIO_MUNGE_SOCKET")):
        words += ["--munge-socket", socket]
    return words + (["--no-root-squash"] if auth == "munge" and os.geteuid() == 0 else [])


def _await_peers(targets: Sequence[Target]) -> None:
    deadline = time.monotonic() + PEERS_TIMEOUT_SEC
    for target in targets:
        while away := [one["name"] for one in target.rpc("bbtarget_get_cluster")["members"] if not one["up"]]:
            if time.monotonic() > deadline:
                raise Failure(f"{target.name} on {target.node.name} does not hear from {', '.join(away)}")
            time.sleep(0.05)


@contextlib.contextmanager
def running(
    allocation: Allocation,
    nodes: Sequence[Node],
    words: Sequence[str],
    *,
    reactors: int = 1,
    as_cluster: bool = False,
) -> Iterator[list[Target]]:
    """A target on each of the nodes, with these words on its command line."""
    words = [*_auth_words(allocation.auth), *words]
    targets = [
        Target(f"t{index}", node, node.channel.ask("reserve", interface=allocation.interface)["address"])
        for index, node in enumerate(nodes)
    ]
    files = {}
    if as_cluster:
        files["cluster"] = "".join(f"{target.name} {target.address}\n" for target in targets)
        files["key"] = secrets.token_hex()
    for target in targets:
        member = ["--cluster", "cluster", "--cluster-key", "key", "--name", target.name] if as_cluster else []
        target.node.channel.ask(
            "start", address=target.address, words=[*words, *member], files=files, reactors=reactors
        )
    for target in targets:
        target.node.channel.ask("wait", address=target.address)
    if as_cluster:
        _await_peers(targets)
    yield targets
    # After a failure a channel may owe an answer, so the targets are then left to end with the allocation.
    for target in targets:
        target.node.channel.ask("stop", address=target.address)


def backing_directory(text: str) -> Path:
    path = Path(text).resolve()
    if not path.is_dir():
        raise Failure(f'--backing: "{text}" is not a directory')
    if path == Path("/"):
        raise Failure("--backing: the whole of / cannot be forwarded; name a directory")
    return path


def preload() -> str:
    library = agent.program().parents[1] / "lib/libbbio.so"
    if not library.exists():
        raise Failure(f"cannot find {library}; keep bin/ and lib/ side by side")
    return str(library)
