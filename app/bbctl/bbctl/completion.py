"""Completion in shells, by argcomplete, which reads the parser. Names come from the running target."""

import argparse
import contextlib
from collections.abc import Callable
from typing import Any

from . import rpc
from .command import Argument, Command

SHELLS = ("bash", "zsh", "fish", "tcsh")
_POLICIES = ("fifo", "gift", "tbf", "job-fair", "size-fair", "priority-fair", "user-fair", "group-fair")
_POLICIES_OF_LEVELS = ("account-fair", "user-then-size-fair", "group-user-size-fair")
_TIMEOUT_SEC = 1

# By an argument's key.
_WORDS: dict[str, Callable[[rpc.Client], list[str]]] = {
    "id": lambda client: [job["id"] for job in client.call("fairshare_get_jobs")],
    "method": lambda client: list(client.call("rpc_get_methods")),
    "policy": lambda _: [*_POLICIES, *_POLICIES_OF_LEVELS],
    "core": lambda client: [str(reactor["core"]) for reactor in client.call("bbtarget_get_reactors")],
    "target": lambda client: [member["name"] for member in client.call("bbtarget_get_cluster")["members"]],
}


def _library() -> Any:
    try:
        import argcomplete
    except ImportError:
        raise rpc.Error("completion needs the argcomplete library; install python3-argcomplete") from None
    return argcomplete


def script(_: rpc.Client, params: dict[str, Any]) -> str:
    zsh = params["shell"] == "zsh"
    code = _library().shellcode(["bbctl"], shell="bash" if zsh else params["shell"])
    return f"autoload -U bashcompinit && bashcompinit\n{code}" if zsh else str(code)


def _words(action: argparse.Action, parsed_args: argparse.Namespace, **_: object) -> list[str]:
    """Without any, the shell offers files."""
    client = rpc.Client(getattr(parsed_args, "socket", rpc.DEFAULT_SOCKET), _TIMEOUT_SEC)
    with contextlib.suppress(rpc.Error):
        return [word for word in _WORDS.get(action.dest, lambda _: [])(client) if word.isprintable()]
    return []


def complete(parser: argparse.ArgumentParser) -> None:
    """Answers the shell, and exits."""
    with contextlib.suppress(rpc.Error):
        _library().autocomplete(parser, always_complete_options=False, default_completer=_words)


COMMANDS = (
    Command(
        "completion",
        "print the script that makes a shell complete bbctl's words",
        script,
        [Argument("SHELL", "shell", "bash, zsh, fish or tcsh", choices=SHELLS)],
        examples=["bash"],
        view=str,
        local=True,
    ),
)
