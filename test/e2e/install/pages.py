"""The manual as a test reads it. Indented blocks are commands; output and files are in fenced ones."""

import re
import textwrap

from bbperf.build import CHECKOUT

PAGES = {path.name: path for path in sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("doc/*.md")])}
FENCED = r"(?ms)^ *```\w*\n(.*?)^ *```$"


def prose(page):
    return re.sub(FENCED, "", page.read_text())


def fenced(page):
    return re.findall(FENCED, page.read_text())


def commands(page):
    """In their order, without comments. In a block that starts with "$ ", the lines without it are output."""
    found = []
    for indented in re.findall(r"(?m)(?<=\n\n)(?: {4,}\S.*\n)+", prose(page)):
        block = textwrap.dedent(indented).replace("\\\n", "")
        lines = re.findall(r"(?m)^\$ (.*)", block) if block.startswith("$ ") else block.splitlines()
        found += filter(None, (re.sub(r"(^| +)#.*", "", line) for line in lines))
    return found
