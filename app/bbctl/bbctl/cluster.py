"""A cluster, as seen and reached through one target's RPC socket."""

import json
import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .rpc import METHOD_NOT_FOUND, Client, Error, RpcError, Unreachable
from .table import printable

# What these set is the whole cluster's.
SHARED_SETTERS = frozenset(
    {
        "bbtarget_set_quota",
        "fairshare_delete_job",
        "fairshare_set_job",
        "fairshare_set_limit",
        "fairshare_set_options",
        "fairshare_set_policy",
        "fairshare_set_tbf_rule",
    }
)


@dataclass
class Answers:
    """Each by a target's name, or by its host's if it is alone."""

    results: dict[str, Any] = field(default_factory=dict)
    errors: dict[str, RpcError] = field(default_factory=dict)
    missed: dict[str, str] = field(default_factory=dict)


def members(client: Client) -> list[dict[str, Any]]:
    """In the order of their names. There are none if the target is alone, or is another SPDK application."""
    try:
        found = client.call("bbtarget_get_cluster")["members"]
    except RpcError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        return []
    return sorted(found, key=by_name)


def by_name(member: dict[str, Any]) -> tuple[str, int, str]:
    """bb2 comes before bb10."""
    name = member["name"]
    return name.rstrip("0123456789"), len(name), name


def _timeout_ms(client: Client) -> int:
    """The target gives up on the others before the client does on it."""
    return max(int(client.timeout_sec * 600), 1)


def _sort(responses: dict[str, Any]) -> Answers:
    answers = Answers()
    for name in sorted(responses, key=lambda name: by_name({"name": name})):
        match responses[name]:
            case {"result": result}:
                answers.results[name] = result
            case {"error": {"code": code, "message": message}}:
                answers.errors[name] = RpcError(code, message)
            case {"missed": why}:
                answers.missed[name] = why
    return answers


def _relay(
    client: Client, method: str, params: dict[str, Any] | None, names: Sequence[str] | None
) -> Answers:
    how = {"method": method, "params": json.dumps(params or {}), "timeout_ms": _timeout_ms(client)}
    return _sort(client.call("bbtarget_relay", how | ({"targets": ",".join(names)} if names else {})))


def call_each(
    client: Client, method: str, params: dict[str, Any] | None = None, names: Sequence[str] | None = None
) -> Answers:
    """Calls the method on the named targets, or on all, at the same time."""
    if names or members(client):
        return _relay(client, method, params, names)
    try:
        return Answers(results={socket.gethostname(): client.call(method, params)})
    except RpcError as error:
        return Answers(errors={socket.gethostname(): error})


class Relayed(Client):
    """A client of the target `name`, by way of the one that `client` reaches."""

    def __init__(self, client: Client, name: str) -> None:
        super().__init__(client.path, client.timeout_sec)
        self.client = client
        self.name = name

    def call(self, method: str, params: dict[str, Any] | None = None) -> Any:
        answers = _relay(self.client, method, params, [self.name])
        if self.name in answers.errors:
            raise answers.errors[self.name]
        if self.name not in answers.results:
            raise Unreachable(f"cannot reach the target {self.name}: {answers.missed.get(self.name)}")
        return answers.results[self.name]


def push_settings(client: Client) -> dict[str, str]:
    """Waits until the latest changes are in force on every target. Returns why, for each that was missed."""
    if not members(client):
        return {}
    return _sort(client.call("bbtarget_push_settings", {"timeout_ms": min(_timeout_ms(client), 5000)})).missed


def report_missed(client: Client) -> None:
    """After a change. A target that was missed is no failure, since it catches up by itself."""
    try:
        lines = [
            f"missed the target {name} ({why}); it takes the change when it is back"
            for name, why in push_settings(client).items()
        ]
    except Error as error:
        lines = [f"the change is made, but which targets have it is unknown: {error}"]
    for line in lines:
        print(f"bbctl: {printable(line)}", file=sys.stderr)
