"""The command line: builds the parser from the table of commands, makes the call and prints the result."""

import argparse
import os
import signal
import sys
import textwrap
from typing import Any, NoReturn

from . import cluster, completion, removal, rpc, scope
from .command import Argument, Command
from .commands import COMMANDS
from .table import as_json, printable
from .units import parse_between, parse_count, parse_number, parse_size, parse_switch

METAVARS: dict[object, str] = {
    parse_size: "RATE",
    parse_count: "N",
    parse_number: "N",
    parse_switch: "on|off",
}
EXAMPLES = """examples:
  bbctl doctor
  bbctl top
  bbctl why 1234
  bbctl --all reactors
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


class OnlyOnce(argparse.Action):
    def __call__(self, _parser: Any, given: argparse.Namespace, value: Any, _option: Any = None) -> None:
        if getattr(given, self.dest) is not None:
            raise argparse.ArgumentError(self, "it can be given only once")
        setattr(given, self.dest, value)


def parse_timeout(text: str) -> int:
    return parse_between(text, 1, 86400)


def add_common_options(parser: argparse.ArgumentParser) -> None:
    """These go before or after the command. With no defaults here, neither place overwrites the other."""
    group = parser.add_argument_group("options for every command", argument_default=argparse.SUPPRESS)
    group.add_argument(
        "-s", "-r", "--socket", metavar="PATH", help=f"the target's RPC socket ({rpc.DEFAULT_SOCKET})"
    )
    group.add_argument(
        "-t", "--target", metavar="NAME", help="ask this target of the cluster, through that one"
    )
    group.add_argument("-a", "--all", action="store_true", help="ask every target of the cluster")
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    group.add_argument(
        "--timeout",
        type=parse_timeout,
        metavar="SECONDS",
        help="how long to wait for it (30; an hour for du, purge and remove)",
    )


def add_argument(parser: argparse.ArgumentParser, argument: Argument) -> None:
    how: dict[str, Any] = {"help": argument.help, "type": argument.parse, "choices": argument.choices}
    if argument.flag:
        parser.add_argument(argument.word, dest=argument.key, action="store_true", help=argument.help)
    elif argument.word.startswith("-"):
        metavar = None if argument.choices else argument.metavar or METAVARS.get(argument.parse, "NAME")
        how["action"] = OnlyOnce if argument.once else "store"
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


def describe_all(_: rpc.Client, __: object) -> str:
    """Each command's help, without the options that all have."""
    pages = []
    for command in COMMANDS:
        parser = Parser(prog=f"bbctl {command.name}", add_help=False, **introduce(command))
        for argument in command.arguments:
            add_argument(parser, argument)
        pages.append(f"bbctl {command.name}\n\n{parser.format_help()}")
    return "\n".join(pages).rstrip()


HELP = Command("help", "print every command's help", describe_all, examples=[""], view=str, local=True)


def introduce(command: Command) -> dict[str, Any]:
    examples = [f"  bbctl {command.name} {words}".rstrip() for words in command.examples or ["", "--json"]]
    return {
        "description": textwrap.fill(f"{command.help[0].upper()}{command.help[1:]}.", 78),
        "epilog": "\n".join(["examples:", *examples]),
    }


def make_parser(version: str) -> Parser:
    parser = Parser(prog="bbctl", description="Shows and tunes a running bbtarget.", epilog=EXAMPLES)
    parser.add_argument("--version", action="version", version=f"bbctl {version}")
    add_common_options(parser)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (*COMMANDS, HELP):
        sub = subparsers.add_parser(command.name, help=command.help, **introduce(command))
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


def choose_client(command: Command, given: argparse.Namespace) -> rpc.Client:
    if given.target is not None and given.all:
        given.parser.error("give --target or --all, not both")
    if command.local and (given.target is not None or given.all):
        given.parser.error(f"{command.name} is about this node, and takes neither --target nor --all")
    if given.target is not None and not command.narrows:
        given.parser.error(f"{command.name} covers the whole namespace, so it takes a path and no --target")
    client = rpc.Client(given.socket, given.timeout or command.timeout_sec)
    return client if given.target is None else scope.narrow(client, given.target)


def report_missed(missed: dict[str, str]) -> None:
    for name, cause in missed.items():
        print(printable(f"bbctl: {name}: {cause}"), file=sys.stderr)


def execute(command: Command, given: argparse.Namespace) -> bool:
    """Returns whether all went well."""
    params = read_params(command, given)
    method, view = command.query if command.query and not params else (command.method, command.view)
    if method is None:
        method, params = params["method"], params.get("params", {})
    if command.prints:
        params["json"] = given.json
    client = choose_client(command, given)

    def call(whom: rpc.Client) -> Any:
        return method(whom, params) if callable(method) else whom.call(method, params)

    # A shared setting reaches every target by itself, and a second try would find it made.
    if given.all and not command.whole and method not in cluster.SHARED_SETTERS:
        results, missed = scope.run_on_each(client, call)
        if given.json:
            print(as_json(results))
        elif view and results:
            print("\n\n".join(f"{printable(name)}:\n{view(result)}" for name, result in results.items()))
        report_missed(missed)
        return not missed
    result = removal.call(client, str(method), params) if method in removal.METHODS else call(client)
    if method in cluster.SHARED_SETTERS:
        cluster.report_missed(client)
    if not command.prints and (view := as_json if given.json else view):
        print(view(result))
    missed = result.get("missed", {}) if command.whole and isinstance(result, dict) else {}
    report_missed(missed)
    return not missed and not (command.fails and command.fails(result))


def main(version: str) -> NoReturn:
    # End quietly on Ctrl-C or a closed pipe, as other tools do.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    parser = make_parser(version)
    if "_ARGCOMPLETE" in os.environ:
        completion.complete(parser)
    defaults = argparse.Namespace(socket=rpc.DEFAULT_SOCKET, json=False, timeout=None, target=None, all=False)
    given = parser.parse_args(namespace=defaults)
    try:
        sys.exit(0 if execute(given.command, given) else 1)
    except rpc.Error as error:
        sys.exit(f"bbctl: {printable(str(error))}")
