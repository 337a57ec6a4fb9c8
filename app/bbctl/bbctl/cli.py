"""The command line: builds the parser from the table of commands, makes the call and prints the result."""

import argparse
import signal
import sys
from typing import Any, NoReturn

from . import rpc, views
from .commands import COMMANDS, Argument, Command
from .table import printable
from .units import parse_between, parse_count, parse_number, parse_size, parse_switch

DEFAULT_TIMEOUT_SEC = 30
METAVARS: dict[object, str] = {
    parse_size: "RATE",
    parse_count: "N",
    parse_number: "N",
    parse_switch: "on|off",
}
EXAMPLES = """examples:
  bbctl status
  bbctl policy user-then-size-fair
  bbctl set-job 1234 --cap 200MiB/s
  bbctl -s /run/bb.sock --json jobs

Sizes and rates: K M G T and KiB MiB GiB TiB are powers of 1024, KB MB GB TB powers of 1000.
bbctl COMMAND --help says more. The exit status is 1 if the call fails, and 2 for a bad command line."""


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"bbctl: {printable(message)}; see {self.prog} --help\n")


class JoinWords(argparse.Action):
    def __call__(self, _parser: Any, given: argparse.Namespace, words: Any, _option: Any = None) -> None:
        setattr(given, self.dest, " ".join(" ".join(words).split()) if words else None)


def parse_timeout(text: str) -> int:
    return parse_between(text, 1, 86400)


def add_common_options(parser: argparse.ArgumentParser) -> None:
    """These go before or after the command. With no defaults here, neither place overwrites the other."""
    group = parser.add_argument_group("options for every command", argument_default=argparse.SUPPRESS)
    group.add_argument(
        "-s", "-r", "--socket", metavar="PATH", help=f"the target's RPC socket ({rpc.DEFAULT_SOCKET})"
    )
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    group.add_argument(
        "--timeout",
        type=parse_timeout,
        metavar="SECONDS",
        help=f"how long to wait for it ({DEFAULT_TIMEOUT_SEC})",
    )


def add_argument(parser: argparse.ArgumentParser, argument: Argument) -> None:
    how: dict[str, Any] = {"help": argument.help, "type": argument.parse, "choices": argument.choices}
    if argument.flag:
        parser.add_argument(argument.word, dest=argument.key, action="store_true", help=argument.help)
    elif argument.word.startswith("-"):
        metavar = None if argument.choices else argument.metavar or METAVARS.get(argument.parse, "NAME")
        parser.add_argument(
            argument.word, dest=argument.key, metavar=metavar, required=argument.required, **how
        )
    elif argument.many:
        parser.add_argument(argument.key, metavar=argument.word, nargs="+", **how)
    elif argument.joined:
        parser.add_argument(argument.key, metavar=argument.word, nargs="*", action=JoinWords, **how)
    else:
        parser.add_argument(
            argument.key, metavar=argument.word, nargs="?" if argument.optional else None, **how
        )


def make_parser(version: str) -> Parser:
    parser = Parser(prog="bbctl", description="Shows and tunes a running bbtarget.", epilog=EXAMPLES)
    parser.add_argument("--version", action="version", version=f"bbctl {version}")
    add_common_options(parser)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        examples = [
            f"  bbctl {command.name} {words}".rstrip() for words in command.examples or ["", "--json"]
        ]
        sub = subparsers.add_parser(
            command.name,
            help=command.help,
            description=f"{command.help[0].upper()}{command.help[1:]}.",
            epilog="\n".join(["examples:", *examples]),
        )
        for argument in command.arguments:
            add_argument(sub, argument)
        add_common_options(sub)
        sub.set_defaults(command=command, parser=sub)
    return parser


def read_params(command: Command, given: argparse.Namespace) -> dict[str, Any]:
    params = {
        each.key: value for each in command.arguments if (value := getattr(given, each.key)) is not None
    }
    if command.selectors is not None:
        changes = [a for a in command.arguments if a.word.startswith("-") and a.word not in command.selectors]
        if not any(each.key in params for each in changes):
            given.parser.error(f"nothing to change: give one of {', '.join(each.word for each in changes)}")
    return params


def execute(command: Command, given: argparse.Namespace) -> None:
    params = read_params(command, given)
    method, view = command.query if command.query and not params else (command.method, command.view)
    if method is None:
        method, params = params["method"], params.get("params", {})
    client = rpc.Client(given.socket, given.timeout)
    result = method(client, params) if callable(method) else client.call(method, params)
    if view := views.as_json if given.json else view:
        print(view(result))


def main(version: str) -> NoReturn:
    # End quietly on Ctrl-C or a closed pipe, as other tools do.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    defaults = argparse.Namespace(socket=rpc.DEFAULT_SOCKET, json=False, timeout=DEFAULT_TIMEOUT_SEC)
    given = make_parser(version).parse_args(namespace=defaults)
    try:
        execute(given.command, given)
    except rpc.Error as error:
        sys.exit(f"bbctl: {printable(str(error))}")
    sys.exit(0)
