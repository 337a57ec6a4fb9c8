"""Aligned text for people."""

from collections.abc import Iterable, Sequence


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
