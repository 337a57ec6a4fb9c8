"""bbforward [options] COMMAND: runs COMMAND with its I/O to one directory forwarded."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

from bbctl import units

from . import agent, allocation, launchers, targets
from .channel import Failure

# As env(1) and the shells have them.
EXIT_OWN_FAILURE, EXIT_CANNOT_RUN, EXIT_NOT_FOUND = 125, 126, 127

# What --start leaves for the runs inside.
STARTED, STARTED_FOR = "BBFORWARD_IO_NODES", "BBFORWARD_BACKING"
PLACEHOLDER = "{compute-nodes}"

EPILOG = f"""
In COMMAND, {PLACEHOLDER} stands for the nodes that are not I/O nodes, comma-separated.
Inside the COMMAND of --start, bbforward -n COUNT with no --backing uses the first COUNT of those I/O nodes.

examples:
  bbforward -n 2 --backing /scratch/me srun -N 8 -w {PLACEHOLDER} ./simulate /scratch/me/out
  bbforward --start 4 --backing /scratch/me ./runs.sh  # and in runs.sh: bbforward -n 2 srun ...

The exit status is COMMAND's; or 125 if bbforward fails, 126 if COMMAND cannot be run, 127 if it is not found.
"""

_FOR_TARGETS = {"order": "--forward-order", "dispatchers": "--forward-dispatchers", "policy": "--policy"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Failure(f"{message}; see bbforward --help")


def _parse(version: str) -> argparse.Namespace:
    parser = _Parser(
        prog="bbforward",
        usage="bbforward -n|--start COUNT [options] COMMAND [ARGUMENT...]",
        description="Starts I/O nodes in this allocation, and runs COMMAND with DIR behind them.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    count = partial(units.parse_between, least=0, most=1024)
    above_0 = partial(units.parse_between, least=1, most=1024)
    parser.add_argument("-V", "--version", action="version", version=f"bbforward {version}")
    how_many = parser.add_mutually_exclusive_group(required=True)
    how_many.add_argument("-n", "--io-nodes", type=count, metavar="COUNT", help="to use; 0 is direct access")
    how_many.add_argument(
        "--start", type=count, metavar="COUNT", help="only start them, for runs inside COMMAND"
    )
    parser.add_argument("--backing", metavar="DIR", help="the directory to forward; its paths stay the same")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    allocation.add_options(parser, launchers.default())
    group = parser.add_argument_group("each I/O node")
    group.add_argument("--order", choices=targets.ORDERS, help="of a job's reads and writes (aggregate)")
    group.add_argument("--dispatchers", type=above_0, metavar="COUNT", help="transfers at once (16)")
    group.add_argument("--direct", action="store_true", help="use O_DIRECT for whole blocks")
    group.add_argument("--policy", metavar="NAME", help="how jobs share it (size-fair)")
    group.add_argument("--reactors", type=above_0, metavar="COUNT", help="cores that poll (1)")
    options = parser.parse_args()
    options.command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not options.command:
        parser.error("no command was given")
    return options


def _variables(addresses: Sequence[str], backing: str) -> dict[str, str]:
    if not addresses:
        return {}
    # Ours goes last, since sanitizers' libraries insist on coming first.
    preloads = f"{os.environ.get('LD_PRELOAD', '')}:{targets.preload()}".lstrip(":")
    return {"LD_PRELOAD": preloads, "BBIO_IO_NODES": ",".join(addresses), "BBIO_MOUNT": backing}


def _run(command: list[str], variables: dict[str, str]) -> int:
    env = os.environ | variables
    command = [word.replace(PLACEHOLDER, env.get("BBFORWARD_COMPUTE_NODES", "")) for word in command]
    try:
        process = subprocess.Popen(command, env=env, close_fds=False)
    except OSError as error:
        print(f"bbforward: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else EXIT_CANNOT_RUN
    # The I/O nodes stay until the command has ended, which may write a checkpoint first. A terminal sends
    # its own signals to the command as well.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda received, _: process.send_signal(received))
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    status = process.wait()
    return status if status >= 0 else 128 - status


def _run_on_started(options: argparse.Namespace) -> int:
    if STARTED not in os.environ or options.start is not None:
        raise Failure("--backing must name the directory to forward")
    for name in (*_FOR_TARGETS, "direct", "reactors"):
        if getattr(options, name):
            raise Failure(f"--{name} belongs to the bbforward that starts the I/O nodes")
    started = [address for address in os.environ[STARTED].split(",") if address]
    if options.io_nodes > len(started):
        raise Failure(f"{options.io_nodes} I/O nodes were asked for, and only {len(started)} are running")
    return _run(options.command, _variables(started[: options.io_nodes], os.environ[STARTED_FOR]))


def _start_and_run(options: argparse.Namespace) -> int:
    backing = str(targets.backing_directory(options.backing))
    words = ["--backing", backing, "--idle", "sleep", *(["--forward-direct"] if options.direct else [])]
    for name, flag in _FOR_TARGETS.items():
        words += [flag, str(value)] if (value := getattr(options, name)) else []
    count = options.io_nodes if options.start is None else options.start
    with allocation.Allocation(options) as job:
        serving, computing = targets.divide(job.nodes, count)
        if 1 < len(job.nodes) <= count:
            print(f"bbforward: with only {len(job.nodes)} nodes, some I/O nodes share one", file=sys.stderr)
        with targets.running(job, serving, words, reactors=options.reactors or 1) as started:
            addresses = [target.address for target in started]
            variables = (
                _variables(addresses, backing)
                if options.start is None
                else {STARTED: ",".join(addresses), STARTED_FOR: backing}
            )
            variables["BBFORWARD_COMPUTE_NODES"] = ",".join(node.name for node in computing)
            variables["BBIO_COMPUTE_NODES"] = ",".join(node.host for node in computing)
            status = _run(options.command, variables)
            for target in started:
                try:
                    target.rpc("bbtarget_get_status")
                except Failure as error:
                    print(f"bbforward: an I/O node has failed: {error}", file=sys.stderr)
                    sys.exit(status or EXIT_OWN_FAILURE)
            return status


def _forward(version: str) -> int:
    options = _parse(version)
    if "libbbio.so" in os.environ.get("LD_PRELOAD", ""):
        raise Failure("this is under the preload already, which has one mount; for several runs use --start")
    return _run_on_started(options) if options.backing is None else _start_and_run(options)


def _exit_with(work: Callable[[], int | None]) -> NoReturn:
    with contextlib.suppress(KeyboardInterrupt):
        try:
            sys.exit(work())
        except (Failure, OSError) as error:
            print(f"bbforward: {error}", file=sys.stderr)
            sys.exit(EXIT_OWN_FAILURE)
    sys.exit(128 + signal.SIGINT)


def main(version: str) -> NoReturn:
    is_agent = sys.argv[1:2] == ["--agent"]
    _exit_with(partial(agent.serve, sys.argv[2]) if is_agent else partial(_forward, version))
