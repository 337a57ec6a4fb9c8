"""The manual's commands, run as they are printed, and its links."""

import functools
import re
import shlex
import shutil
from pathlib import Path

import pytest
from machine import run_on_a_copy
from pages import PAGES, commands, fenced, prose
from stages import ELSEWHERE, STAGES, Stage

from bbperf.build import CHECKOUT
from bbperf.process import run

# The reader's own program: it writes a file into the folder that it is given.
SIMULATE = '#!/bin/sh -e\nmkdir -p "$1"\necho simulated >"$1/result"\n'


def is_elsewhere(command):
    return any(re.match(pattern, command) for pattern in ELSEWHERE)


EVERY_COMMAND = [command for page in PAGES.values() for command in commands(page)]
TO_RUN = {
    name: own for name, page in PAGES.items() if (own := [c for c in commands(page) if not is_elsewhere(c)])
}


@pytest.fixture(scope="module")
def given(build, tmp_path_factory):
    """A checkout as a reader has it after make, but for the sources."""
    folder = tmp_path_factory.mktemp("checkout")
    folder.chmod(0o755)
    (folder / "build").mkdir()
    built = ["bin", "lib", "tools/fio", "tools/spdk", "tools/spdk-rpc"]
    run(["cp", "-rL", "--parents", *built, folder / "build"], cwd=build.root)
    run(["cp", "-r", "--parents", "doc", "client/libbbio/bbio.h", folder], cwd=CHECKOUT)
    shutil.copy(Path(__file__).with_name("stage.sh"), folder)
    (folder / "simulate").write_text(SIMULATE)
    (folder / "simulate").chmod(0o755)
    for name, page in PAGES.items():
        for number, text in enumerate(fenced(page)):
            (folder / f"{name}.{number}").write_text(text)
    yield folder
    shutil.rmtree(folder)


def script_for(stage, printed):
    before, lines = dict(stage.before), []
    for command in printed:
        lines += [before.pop(start) for start in list(before) if command.startswith(start)]
        stays = re.fullmatch(r"bbtarget .*[^&]", command)
        lines.append(f"serve {shlex.quote(command)}" if stays else command)
    assert not before, "the page no longer has these commands"
    body = "\n".join(lines)
    if stage.user:
        body = f"runuser -u {stage.user} -- bash -e -c {shlex.quote(body)}"
    # A failure's report ends with the command that failed.
    start = """. /mnt/given/stage.sh; set -E; trap 'echo "failed: $BASH_COMMAND" >&2' ERR"""
    return "\n".join([start, stage.first, body, stage.last])


@pytest.mark.parametrize("name", TO_RUN)
def test_a_pages_commands_run_as_they_are_printed(build, given, name):
    stage = STAGES.get(name, Stage())
    ran = run_on_a_copy(build, given, script_for(stage, TO_RUN[name]))
    output = ran.stdout + ran.stderr
    assert [pattern for pattern in stage.shows if not re.search(pattern, output, re.MULTILINE)] == [], output


def test_every_stage_and_every_excuse_is_still_needed_and_names_a_real_test():
    assert STAGES.keys() <= TO_RUN.keys()
    for pattern, where in ELSEWHERE.items():
        assert any(re.match(pattern, command) for command in EVERY_COMMAND), pattern
        path, _, test = where.partition("::")
        assert not test or f"def {test}" in (CHECKOUT / path).read_text()


@functools.cache
def options_of(program):
    return set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", run([program, "--help"]).stdout))


@functools.cache
def make_targets():
    rules = run(["make", "-C", CHECKOUT, "-npq", "Makefile"], check=False).stdout
    patterns = re.findall(r"(?m)^([a-z][\w%-]*):(?!=)", rules)
    return re.compile("|".join(pattern.replace("%", ".+") for pattern in patterns))


def test_a_command_that_is_not_run_here_has_only_words_that_its_program_takes(build):
    programs = {path.name: path for path in (build.root / "bin").iterdir()}
    for command in filter(is_elsewhere, EVERY_COMMAND):
        name, *words = shlex.split(re.sub(r"^(\w+=\S+ )*(build/bin/)?", "", command))
        if name == "make":
            assert all("=" in word or make_targets().fullmatch(word) for word in words), command
        elif name in programs:
            # Some run a command, whose options are its own.
            own = re.split(r"(?:^| )(?:srun|pjdfstest|build/\S+) ", " ".join(words))[0]
            assert set(re.findall(r"(?<!\S)--?[a-z][\w-]*", own)) <= options_of(programs[name]), command


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_every_link_leads_somewhere(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", prose(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target))
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
