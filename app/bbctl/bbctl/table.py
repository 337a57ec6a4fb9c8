"""Results as text: aligned for people, or as JSON."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

Record = Mapping[str, Any]
# A head as render() takes it, a key of the record, and how its value is shown.
Column = tuple[str, str, Callable[[Any], str]]


def render(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A head that starts with ">" aligns its column to the right. If all heads are empty they get no line."""
    titles = [head.removeprefix(">") for head in heads]
    lines = [[printable(cell) for cell in row] for row in rows]
    if any(titles):
        lines.insert(0, titles)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligners = [str.rjust if head.startswith(">") else str.ljust for head in heads]
    return "\n".join(
        "  ".join(
            align(cell, width) for align, cell, width in zip(aligners, line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def printable(text: str) -> str:
    """Users choose their jobs' names, and must not be able to steer an operator's terminal with them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def render_records(records: Sequence[Record], columns: Sequence[Column], if_used: Sequence[str] = ()) -> str:
    """A column whose key is in `if_used` is left out while no record has a value for it."""
    shown = [each for each in columns if each[1] not in if_used or any(r.get(each[1]) for r in records)]
    rows = [["-" if r.get(key) in (None, "") else show(r[key]) for _, key, show in shown] for r in records]
    return render([head for head, _, _ in shown], rows)


def as_json(result: Any) -> str:
    return json.dumps(result, indent=2)


def yes_no(value: bool) -> str:
    return "yes" if value else "no"


def percent(fraction: float) -> str:
    return f"{fraction:.1%}"
