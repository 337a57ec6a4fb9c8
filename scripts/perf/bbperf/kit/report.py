"""One HTML file that needs nothing else."""

import base64
from collections.abc import Sequence
from html import escape

from bbforward.channel import Message

from . import plots
from .section import Boxes, Curves, Section, Table

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 76rem;
       margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
p { max-width: 52rem }
code { overflow-wrap: anywhere }
.warning { background: #fff3dc; border-left: 4px solid #e0801f; padding: .5rem 1rem; white-space: pre-wrap }
.tables { display: flex; flex-wrap: wrap; gap: 0 3rem; align-items: start; overflow-x: auto }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600; min-width: 18rem }
th, td { padding: .1rem 1.2rem .1rem 0; text-align: left; border-bottom: 1px solid #eee }
.number { text-align: right }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(21rem, 1fr)); gap: 1rem }
.plots img { width: 100% }
"""


def _table(table: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        classes = [' class="number"' if head.startswith(">") else "" for head in table.heads]
        marked = (f"<{tag}{kind}>{escape(cell)}</{tag}>" for kind, cell in zip(classes, cells, strict=True))
        return f"<tr>{''.join(marked)}</tr>"

    rows = [row("th", [head.removeprefix(">") for head in table.heads]), *(row("td", r) for r in table.rows)]
    body = "".join(rows) if table.rows else "<tr><td>None</td></tr>"
    return f"<table><caption>{escape(table.caption)}</caption>{body}</table>"


def _picture(plot: Boxes | Curves) -> str:
    about = f"{plot.title}: {plot.y_label if isinstance(plot, Boxes) else 'completion times'}"
    svg = base64.b64encode(plots.draw(plot)).decode()
    return f'<img alt="{escape(about)}" src="data:image/svg+xml;base64,{svg}">'


def _section(number: int, section: Section) -> str:
    return (
        f'<h2 id="part-{number}">{escape(section.title)}</h2><p>{escape(section.method)}</p>\n'
        f'<div class="tables">{"".join(map(_table, section.tables))}</div>\n'
        f'<div class="plots">{"".join(map(_picture, section.plots))}</div>\n'
    )


def render(results: Message, sections: Sequence[Section]) -> str:
    nodes = results["nodes"]
    machine = f"{len(nodes)} node{'s' * (len(nodes) > 1)} with {sum(node['cores'] for node in nodes)} cores"
    warnings = "".join(f'<p class="warning">{escape(note)}</p>' for note in results["notes"])
    links = "".join(
        f'<li><a href="#part-{n}">{escape(each.title)}</a></li>' for n, each in enumerate(sections)
    )
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>bbtarget benchmarks</title><style>{STYLE}</style></head><body>\n<h1>bbtarget benchmarks</h1>"
        f"<p>Version {escape(results['version'])}, on {machine} ({escape(nodes[0]['name'])}), at "
        f"{escape(results['started'])}, with seed {int(results['seed'])}.<br>"
        f"<code>{escape(results['command'])}</code></p>{warnings}<ul>{links}</ul>\n"
        f"{''.join(_section(number, each) for number, each in enumerate(sections))}</body></html>\n"
    )
