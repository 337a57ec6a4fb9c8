"""What a command is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .rpc import Client


@dataclass(frozen=True)
class Argument:
    word: str  # an option, or what the help calls a positional argument
    key: str  # of the RPC parameter
    help: str
    parse: Callable[[str], Any] = str
    choices: Sequence[str] | None = None
    optional: bool = False  # for a positional argument
    joined: bool = False  # it takes all the words that are left, if any, as one text
    many: bool = False  # it takes one word or more, as a list
    required: bool = False  # for an option
    once: bool = False  # an option whose first value must not give way to a second
    flag: bool = False  # an option that takes no value
    metavar: str | None = None


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    # A function makes the calls itself. None: the arguments `method` and `params` say.
    method: str | Callable[[Client, dict[str, Any]], Any] | None
    arguments: Sequence[Argument] = ()
    examples: Sequence[str] = ()
    view: Callable[[Any], str] | None = None  # None: it prints nothing when it succeeds
    # The method and view for when no argument is given.
    query: tuple[str, Callable[[Any], str]] | None = None
    # Options that change nothing by themselves; with this set, one of the others must be given.
    selectors: Sequence[str] | None = None
    # Whether a result calls for exit status 1. One that lists targets as `missed` always does.
    fails: Callable[[Any], bool] | None = None
    timeout_sec: int = 30
    prints: bool = False  # the function prints for itself, and is told of --json among its parameters
    whole: bool = False  # it covers the cluster by itself, so --all adds nothing
    narrows: bool = True  # otherwise it covers the cluster wherever it is sent, and refuses --target
    local: bool = False  # it is about this node, so it takes neither --all nor --target
