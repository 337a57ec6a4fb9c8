"""Checks the layers of the C code against layers.toml, from what the compiler made of it.

References come from the objects' symbols, so a function in a table of pointers counts as a call does.
Includes come from the `#include` lines of the files that the compiler's .d files list. A .d file
alone will not do: it leaves out system headers, which SPDK's are, and does not say who included what.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from os.path import commonpath, normpath
from pathlib import Path
from typing import Any

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
# The loader fills in .data.rel.ro, which holds constants with pointers in them, and then protects it.
READ_ONLY_SECTIONS = (".rodata", ".data.rel.ro", ".text")

# For each source file, the files that it references, and by which symbols.
Graph = dict[str, dict[str, list[str]]]


def covers(path: str, file: str) -> bool:
    return file == path or file.startswith((path + "/", path + "."))


@dataclass(frozen=True, order=True)
class Violation:
    file: str
    rule: str
    symbol: str
    text: str
    other_files: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.file}: [{self.rule}] {self.text}"


@dataclass(frozen=True)
class Scope:
    within: Sequence[str] = ()
    outside: Sequence[str] = ()

    def __contains__(self, file: str) -> bool:
        return any(covers(path, file) for path in self.within) and not any(
            covers(path, file) for path in self.outside
        )


@dataclass(frozen=True)
class Restriction:
    name: str
    why: str
    scope: Scope
    symbols: Sequence[str]
    headers: Sequence[str]


class Rules:
    """The contents of layers.toml, which explains them."""

    def __init__(self, table: dict[str, Any]) -> None:
        self.largest_circle: int = table["largest_circle"]
        self.most_lines: dict[str, int] = table.get("most_lines", {})
        self.no_globals = Scope(**table.get("globals", {}))
        self.restrictions = [
            Restriction(
                name,
                entry["why"],
                Scope(entry["within"], entry.get("outside", ())),
                entry.get("symbols", ()),
                entry.get("headers", ()),
            )
            for name, entry in table.get("restrictions", {}).items()
        ]
        self.exceptions: set[tuple[str, str, str]] = set()
        for entry in table.get("exceptions", ()):
            if not entry.get("reason"):
                raise ValueError(f"the exception for {entry['symbol']} in {entry['file']} gives no reason")
            self.exceptions.add((entry["file"], entry["rule"], entry["symbol"]))

        self.layer_at: dict[str, str] = {}
        self.usable: dict[str, set[str]] = {}
        for name, entry in table["layers"].items():
            uses, never = set(entry.get("uses", ())), set(entry.get("never", ()))
            if unknown := (uses | never) - set(self.usable):
                raise ValueError(f"{name} names {', '.join(sorted(unknown))}, which is not a layer above it")
            above = set(self.usable) if entry.get("all_above") else set()
            self.usable[name] = (above - never) | uses | {name}
            self.layer_at.update(dict.fromkeys(entry.get("paths", [name]), name))

    def layer_of(self, file: str) -> str | None:
        paths = [path for path in self.layer_at if covers(path, file)]
        return self.layer_at[max(paths, key=len)] if paths else None

    def allows(self, user: str, used: str) -> bool:
        """A file in no layer passes here, because it is reported once by itself."""
        layer, other = self.layer_of(user), self.layer_of(used)
        return layer is None or other is None or other in self.usable[layer]


@dataclass
class Unit:
    """One source file, as compiled."""

    headers: list[str]
    defined: set[str] = field(default_factory=set)
    undefined: set[str] = field(default_factory=set)
    writable: dict[str, str] = field(default_factory=dict)  # each variable's section


def read_units(objects: Path, sources: Iterable[str]) -> dict[str, Unit]:
    """Leaves out a source whose object is missing, or older than it."""
    units: dict[str, Unit] = {}
    for source in sources:
        built = objects / f"{source}.o"
        if built.exists() and built.stat().st_mtime >= Path(source).stat().st_mtime:
            rule = built.with_suffix(".d").read_text().replace("\\\n", " ").partition("\n")[0]
            units[source] = Unit([normpath(word) for word in rule.split()[2:]])
    if not units:
        return units

    command = ["nm", "--format=sysv", "--print-file-name", *(f"{source}.o" for source in units)]
    for line in subprocess.check_output(command, cwd=objects, text=True).splitlines():
        columns = [column.strip() for column in line.split("|")]
        if len(columns) != 7:
            continue
        label, _, letter, kind, _, _, section = columns
        source, _, symbol = label.partition(".o:")
        unit = units[source]
        if section == "*UND*":
            unit.undefined.add(symbol)
            continue
        if letter.isupper():
            unit.defined.add(symbol)
        if kind in ("OBJECT", "TLS") and not section.startswith(READ_ONLY_SECTIONS):
            # The compiler calls a function's static variable `name.3`.
            unit.writable[re.sub(r"\.\d+$", "", symbol)] = section
    return units


def link(units: dict[str, Unit], rules: Rules) -> Graph:
    """Where two programs define one name, takes a definition that the user may have, and the nearest."""
    definers = defaultdict(list)
    for source, unit in units.items():
        for symbol in unit.defined:
            definers[symbol].append(source)

    graph: Graph = {source: {} for source in units}
    for source, unit in units.items():
        for symbol in sorted(unit.undefined & definers.keys()):
            ranked = [
                (rules.allows(source, file), len(commonpath([source, file])), file)
                for file in definers[symbol]
            ]
            graph[source].setdefault(max(ranked)[2], []).append(symbol)
    return graph


def read_includes(units: dict[str, Unit]) -> dict[str, dict[str, str | None]]:
    """For each source and header, what it includes as spelt, and the file in the tree that this is."""
    includes: dict[str, dict[str, str | None]] = {}
    for source, unit in units.items():
        in_tree = [header for header in unit.headers if not Path(header).is_absolute()]
        for file in [source, *in_tree]:
            if file not in includes:
                found = INCLUDE.findall(Path(file).read_text()) if Path(file).exists() else []
                includes[file] = dict.fromkeys(found)
            for spelling, known in includes[file].items():
                includes[file][spelling] = known or find_header(file, spelling, in_tree)
    return includes


def find_header(includer: str, spelling: str, headers: list[str]) -> str | None:
    beside = normpath(Path(includer).parent / spelling)
    if beside in headers:
        return beside
    # "rpc.h" is app/bbtarget/rpc.h and not lib/bdev/fairshare/rpc.h: the path is relative to a -I folder.
    matches = [header for header in headers if header.endswith("/" + spelling)]
    return min(matches, key=lambda header: header.count("/"), default=None)


def check_layers(
    rules: Rules, graph: Graph, includes: dict[str, dict[str, str | None]]
) -> Iterator[Violation]:
    def refusal(user: str, used: str) -> str:
        return f"{rules.layer_of(user)} may not use {rules.layer_of(used)}"

    for file, headers in includes.items():
        if rules.layer_of(file) is None:
            yield Violation(file, "layer", "", "is in no layer; add its folder to the rules")
        for spelling, header in headers.items():
            if header is not None and not rules.allows(file, header):
                yield Violation(file, "layer", spelling, f"includes {header}: {refusal(file, header)}")
    for source, references in graph.items():
        for definer, symbols in references.items():
            for symbol in [] if rules.allows(source, definer) else symbols:
                text = f"references {symbol} of {definer}: {refusal(source, definer)}"
                yield Violation(source, "layer", symbol, text)


def check_restrictions(
    rules: Rules, units: dict[str, Unit], includes: dict[str, dict[str, str | None]]
) -> Iterator[Violation]:
    references = {source: unit.undefined for source, unit in units.items()}
    for rule in rules.restrictions:
        for verb, used, patterns in (
            ("references", references, rule.symbols),
            ("includes", includes, rule.headers),
        ):
            for file in filter(rule.scope.__contains__, used):
                for name in used[file]:
                    if any(fnmatchcase(name, pattern) for pattern in patterns):
                        yield Violation(file, rule.name, name, f"{verb} {name}: {rule.why}")


def check_globals(rules: Rules, units: dict[str, Unit]) -> Iterator[Violation]:
    for source in filter(rules.no_globals.__contains__, units):
        for symbol, section in units[source].writable.items():
            text = f"has the writable variable {symbol} in {section}: move it to a context, or make it const"
            yield Violation(source, "globals", symbol, text)


def check_names(rules: Rules, units: dict[str, Unit]) -> Iterator[Violation]:
    """The linker takes the first definition, and says nothing of one that it leaves in an archive."""
    in_libraries = defaultdict(list)
    for source in filter(Scope(["lib"]).__contains__, units):
        for symbol in units[source].defined:
            in_libraries[symbol].append(source)
    for source, unit in units.items():
        for symbol in unit.defined:
            for other in in_libraries[symbol]:
                if other != source and rules.allows(source, other):
                    yield Violation(source, "name", symbol, f"defines {symbol}, as {other} does: rename one")


def check_sizes(rules: Rules) -> Iterator[Violation]:
    for folder, most in rules.most_lines.items():
        lines = sum(file.read_bytes().count(b"\n") for file in Path(folder).rglob("*.[chS]"))
        if lines > most:
            yield Violation(folder, "size", "", f"has {lines:,} lines of C, and may have {most:,}")


def reachable(graph: Graph, start: str) -> set[str]:
    seen, waiting = {start}, [start]
    while waiting:
        fresh = graph[waiting.pop()].keys() - seen
        seen |= fresh
        waiting += fresh
    return seen


def circles(graph: Graph) -> set[frozenset[str]]:
    """The strongly connected components: the largest sets of files that all reach one another."""
    reach = {file: reachable(graph, file) for file in graph}
    return {frozenset(other for other in reach[file] if file in reach[other]) for file in graph}


def back_references(graph: Graph, circle: frozenset[str]) -> Iterator[str]:
    """Orders the files so that few symbols are used against the order, and names those symbols."""

    def weight(user: str, used: str) -> int:
        return len(graph[user].get(used, ()))

    # Moves each file in turn to its best place, until none gains. The best order of all is NP-hard.
    order, improved = sorted(circle), True
    while improved:
        improved = False
        for file in sorted(circle):
            old = order.index(file)
            order.remove(file)
            costs = [0]
            for other in order:
                costs.append(costs[-1] + weight(file, other) - weight(other, file))
            new = costs.index(min(costs))
            improved |= costs[new] < costs[old]
            order.insert(new, file)
    for place, user in enumerate(order):
        for used in order[:place]:
            if weight(user, used):
                yield f"{user} -> {used}: {', '.join(graph[user][used])}"


def check_circles(rules: Rules, graph: Graph) -> Iterator[Violation]:
    # A reference that goes up a layer is reported as that. Here it would join all the layers in one circle.
    allowed = {
        user: {used: symbols for used, symbols in references.items() if rules.allows(user, used)}
        for user, references in graph.items()
    }
    for circle in circles(allowed):
        if len(circle) > rules.largest_circle:
            files = sorted(circle)
            lines = [
                f"is in a circle of {len(files)} files, and a circle may have {rules.largest_circle}:",
                *(f"    {file}" for file in files),
                "  These references close it:",
                *(f"    {reference}" for reference in back_references(allowed, circle)),
            ]
            yield Violation(files[0], "circle", "", "\n".join(lines), tuple(files[1:]))


def check(rules: Rules, units: dict[str, Unit]) -> list[Violation]:
    graph, includes = link(units, rules), read_includes(units)
    found = [
        *check_layers(rules, graph, includes),
        *check_restrictions(rules, units, includes),
        *check_globals(rules, units),
        *check_names(rules, units),
        *check_sizes(rules),
        *check_circles(rules, graph),
    ]
    keyed = [((violation.file, violation.rule, violation.symbol), violation) for violation in found]
    violations = [violation for key, violation in keyed if key not in rules.exceptions]
    for file, rule, symbol in rules.exceptions - {key for key, _ in keyed}:
        text = f"needs no exception to the rule '{rule}' for {symbol}: delete it from the rules"
        violations.append(Violation(file, "unused-exception", symbol, text))
    return sorted(violations)


def main() -> int:
    parser = argparse.ArgumentParser(description="Checks the layers. Run it from the top of the tree.")
    parser.add_argument("--rules", type=Path, default=Path(__file__).with_suffix(".toml"))
    parser.add_argument("--objects", type=Path, required=True, help="holds SOURCE.o and SOURCE.d")
    parser.add_argument("--only", default="", help="report on this folder, and do without others' objects")
    parser.add_argument("sources", nargs="+")
    arguments = parser.parse_args()
    only = arguments.only.rstrip("/")

    def is_wanted(file: str) -> bool:
        return not only or covers(only, file)

    try:
        rules = Rules(tomllib.loads(arguments.rules.read_text()))
    except ValueError as error:
        sys.exit(f"{arguments.rules}: {error}")
    if not any(map(is_wanted, arguments.sources)):
        sys.exit(f"{only} has no sources to check")

    units = read_units(arguments.objects, arguments.sources)
    unbuilt = [source for source in arguments.sources if source not in units]
    for source in filter(is_wanted, unbuilt):
        sys.exit(f"{source} has no current object in {arguments.objects}; build it first")
    if unbuilt:
        print(f"note: references to {len(unbuilt)} sources elsewhere are not checked, as they are not built")

    violations = [
        violation
        for violation in check(rules, units)
        if any(map(is_wanted, (violation.file, *violation.other_files)))
    ]
    for violation in violations:
        print(violation)
    if violations:
        print(f"violations of {arguments.rules.name}: {len(violations)}")
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
