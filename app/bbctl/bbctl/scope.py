"""Whom a command asks: the whole cluster, or the one target that --target names."""

import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import cluster
from .rpc import Client, Error

PARALLEL_MAX = 16


def lone_name() -> str:
    """What a target that is in no cluster is called."""
    return socket.gethostname()


def ask(
    client: Client, method: str, params: dict[str, Any] | None = None, names: Sequence[str] | None = None
) -> cluster.Answers:
    if isinstance(client, cluster.Relayed):
        return cluster.Answers({client.name: client.call(method, params)})
    if names is not None and not names:
        return cluster.Answers()
    # A target that is alone goes by its host's name, which it does not know itself.
    alone = names == [lone_name()] and not cluster.members(client)
    return cluster.call_each(client, method, params, None if alone else names)


def narrow(client: Client, name: str) -> Client:
    return client if name == lone_name() and not cluster.members(client) else cluster.Relayed(client, name)


def failures(answers: cluster.Answers) -> dict[str, str]:
    """Why each target has no result."""
    return {name: str(cause) for name, cause in (answers.missed | answers.errors).items()}


def run_on_each(client: Client, work: Callable[[Client], Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The results, and why the other targets have none. `work` may make several calls."""
    answers = ask(client, "bbtarget_get_status")
    results, failed = {}, failures(answers)
    with ThreadPoolExecutor(PARALLEL_MAX) as pool:
        for name, future in [(name, pool.submit(work, narrow(client, name))) for name in answers.results]:
            try:
                results[name] = future.result()
            except Error as error:
                failed[name] = str(error)
    return results, failed
