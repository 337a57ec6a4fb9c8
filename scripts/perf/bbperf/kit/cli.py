"""Runs the parts, and leaves what they measured even if one fails."""

import argparse
import datetime
import json
import random
import shlex
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

from bbctl import table
from bbforward.allocation import Allocation
from bbforward.channel import Failure, Message

from . import aggregation, choice, forge, ior, jaguar
from .options import PARTS, parse
from .section import Section
from .session import Session

MODULES = dict(zip(PARTS, (jaguar, forge, aggregation, ior), strict=True))
ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

LONE_NODE = (
    "Clients and targets shared one node and its loopback. That tries the kit out; it is not a cluster."
)


def _check_modules(needs_statistics: bool) -> None:
    missing = [] if find_spec("matplotlib") else ["matplotlib"]
    if missing := missing + (choice.missing_modules() if needs_statistics else []):
        raise Failure(
            f"{sys.executable} lacks {', '.join(missing)}; run make kit in the checkout, or pip install "
            f"scikit-posthocs into a virtual environment and run its python {sys.argv[0]}"
        )


def _interrupt(*_: object) -> None:
    # The same signal often comes twice, and must not cut the report short.
    for number in ENDINGS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _save(results: Message, output: Path) -> None:
    (output / "results.json.new").write_text(json.dumps(results, indent=1))
    (output / "results.json.new").replace(output / "results.json")


def _show(section: Section) -> None:
    print(f"\n{section.title}")
    for each in section.tables:
        print(f"\n{each.caption}\n{table.render(each.heads, each.rows) if each.rows else 'None'}")


def _publish(results: Message, output: Path) -> None:
    from . import report

    sections = [MODULES[part].present(results[part]) for part in PARTS if results.get(part, {}).get("runs")]
    _save(results, output)
    for section in sections:
        _show(section)
    (output / "report.html").write_text(report.render(results, sections), "utf-8", errors="replace")
    print("", *results["notes"], f"Results: {output}/results.json\nReport:  {output}/report.html", sep="\n")


def _redraw(options: argparse.Namespace) -> None:
    try:
        results = json.loads(options.redraw.read_bytes())
        _check_modules("forge" in results)
        _publish(results, options.output)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Failure(f"{options.redraw} is not a results.json of bbkit: {error!r}") from None


def _measure(options: argparse.Namespace, results: Message) -> None:
    with Allocation(options) as allocation:
        results["nodes"] = [{"name": node.name, "cores": node.cores} for node in allocation.nodes]
        if len({node.host for node in allocation.nodes}) == 1 and not options.members:
            results["notes"].append(LONE_NODE)
        session = Session(options, allocation, random.Random(options.seed))
        for part in options.parts:
            MODULES[part].measure(session, results.setdefault(part, {}))
            _save(results, options.output)


def main(version: str) -> None:
    options = parse(version)
    options.output.mkdir(parents=True, exist_ok=True)
    if options.redraw:
        _redraw(options)
        return
    _check_modules("forge" in options.parts)
    options.backing = options.backing or options.output.resolve()
    results: Message = {
        "version": version,
        "command": shlex.join(["bbkit", *sys.argv[1:]]),
        "started": datetime.datetime.now().astimezone().isoformat(" ", "seconds"),
        "seed": options.seed,
        "notes": [],
    }
    if "ior" in options.parts and not ior.installed():
        if options.chosen:
            raise Failure("neither ior nor mdtest is on PATH")
        options.parts.remove("ior")
        results["notes"].append("Neither ior nor mdtest is on PATH, so they were left out.")
    # A job that reaches its time limit keeps what it has measured too.
    for number in ENDINGS:
        signal.signal(number, _interrupt)
    try:
        _measure(options, results)
    except (Failure, OSError, KeyboardInterrupt) as error:
        if any(results.get(part, {}).get("runs") for part in PARTS):
            results["notes"].append(f"This run is incomplete: {str(error) or 'it was interrupted'}")
            _save(results, options.output)
            _publish(results, options.output)
        raise
    _publish(results, options.output)
