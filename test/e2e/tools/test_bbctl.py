"""bbctl."""

import json
import re
import shlex
import shutil
import signal
from argparse import ArgumentTypeError

import pytest

from bbctl.cli import make_parser
from bbctl.commands import COMMANDS
from bbctl.units import parse_size
from bbperf.process import run


def table(text):
    """A dictionary for each row. Cells are at least two spaces apart."""
    heads, *rows = [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]
    return [dict(zip(heads, row, strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("4096", 4096),
        ("3.5TB", 3_500_000_000_000),
        ("1GB", 10**9),
        ("1GiB", 2**30),
        ("1g", 2**30),
        ("1.5 mib/s", 3 * 2**19),
        (".5K", 512),
        ("7 B/s", 7),
    ],
)
def test_sizes_are_spelt_as_everywhere(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "G", "-1", "1.5", "1e3", "1Gi", "1P", "1G/h", "1,5G", "١", "9999999T"])
def test_anything_else_is_refused_with_the_text_quoted(text):
    with pytest.raises(ArgumentTypeError, match=re.escape(f'"{text}"')):
        parse_size(text)


def test_every_example_in_the_help_is_a_valid_command_line():
    for command in COMMANDS:
        for words in command.examples:
            assert make_parser("0").parse_args([command.name, *shlex.split(words)]).command is command


def test_status_from_a_lone_copy_of_the_program(target, scratch):
    shown = run([shutil.copy(target.build.bbctl, scratch), "status", "-r", target.socket]).stdout
    assert re.search(r"^state +ready$", shown, re.MULTILINE)
    assert target.address in shown and "(256 MiB)" in shown


def test_json_is_the_rpc_result_wherever_the_option_stands(target):
    for words in (["--json", "status"], ["status", "--json"], ["call", "bbtarget_get_status"]):
        assert json.loads(target.bbctl(*words).stdout) == target.status()


def test_the_policy_is_shown_and_changed(target):
    assert target.bbctl("policy").stdout == "size-fair\n"
    assert target.bbctl("policy", "fifo").stdout == ""
    assert target.bbctl("policy").stdout == "fifo\n"


def test_a_job_is_set_listed_and_deleted(target):
    assert target.bbctl("jobs").stdout == "no jobs\n"
    target.bbctl("set-job", "42", "--user", "alice", "--account", "lab", "--size", 8, "--cap", "1.5GB/s")
    assert (
        target.jobs()["42"].items()
        >= {"user": "alice", "size": 8, "cap_bytes_per_sec": 1_500_000_000}.items()
    )
    (row,) = table(target.bbctl("jobs").stdout)
    assert row.items() >= {"JOB": "42", "ACCOUNT": "lab", "SIZE": "8", "CAP": "1.397 GiB/s"}.items()
    target.bbctl("set-job", "42", "--cap", 0)
    assert "CAP" not in target.bbctl("jobs").stdout
    target.bbctl("delete-job", "42")
    assert "42" not in target.jobs()


def test_a_jobs_traffic_is_listed_and_its_name_cannot_steer_the_terminal(target):
    target.fio({"filename": "/bb/x", "size": "3m", "rw": "write", "bs": "1m"}, env={"BBIO_JOB_ID": "a\x9b2J"})
    (row,) = table(target.bbctl("jobs").stdout)
    assert row.items() >= {"JOB": r"a\x9b2J", "WRITTEN": "3 MiB", "READ": "0 B"}.items()
    assert row["P99"] != "-"


def test_limits_are_set_and_listed(target):
    assert target.bbctl("limits").stdout == "no limits\n"
    target.bbctl("set-limit", "group", "physics", "--weight", 2.5, "--cap-iops", 500)
    assert table(target.bbctl("limits").stdout) == [
        {"LEVEL": "group", "NAME": "physics", "WEIGHT": "2.5", "CAP IOPS": "500"}
    ]


def test_options_are_shown_as_they_are_set(target):
    wanted = {
        "lambda-ms": "50",
        "pick": "random",
        "job-timeout-sec": "5",
        "claim-percent": "10",
        "tbf-spare": "off",
        "pool-unregistered": "on",
    }
    target.bbctl("set-options", *(f"--{name}={value}" for name, value in wanted.items()))
    assert (
        dict(line.split() for line in target.bbctl("options").stdout.splitlines()).items() >= wanted.items()
    )


def test_a_fixed_cost_is_listed_apart(target):
    target.bbctl("set-costs", "--write", "2G", "--meta-op-ns", 1500)
    fixed = {"DEVICE": "(fixed)", "READ": "-", "WRITE": "2 GiB/s", "META OP": "1.5 us"}
    assert table(target.bbctl("costs").stdout)[-1].items() >= fixed.items()


def test_one_reactor_or_all_are_tuned(make_target):
    target = make_target(reactors=2)
    target.bbctl("set-reactor", "--batch", 7)
    target.bbctl("set-reactor", "--core", target.rpc("bbtarget_get_reactors")[1]["core"], "--batch", 9)
    assert [(row["BATCH"], row["IDLE"]) for row in table(target.bbctl("reactors").stdout)] == [
        ("7", "sleep"),
        ("9", "sleep"),
    ]


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ([], 2, "COMMAND"),
        (["statsu"], 2, "statsu"),
        (["set-job", "1", "--cap", "fast"], 2, '"fast" is not a size'),
        (["set-job", "1", "--size", "-1"], 2, '"-1" is not a whole number'),
        (["set-reactor", "--core", "0"], 2, "nothing to change"),
        (["call", "x", "[1]"], 2, "not a JSON object"),
        (["call", "no_such_method"], 1, "has no method no_such_method"),
        (["policy", "user-luck-fair"], 1, "luck"),
        (["set-reactor", "--core", "999", "--batch", "1"], 1, "999"),
        (["set-device-speed", "1G"], 1, "--device-speed"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(shared_target, words, status, cause):
    bbctl = shared_target.bbctl(*words, check=False)
    assert (bbctl.returncode, bbctl.stdout) == (status, "")
    assert bbctl.stderr.startswith("bbctl: ") and cause in bbctl.stderr and bbctl.stderr.count("\n") == 1


def test_a_stopped_a_dead_and_a_missing_target_are_told_apart(target):
    target.process.signal(signal.SIGSTOP)
    assert "did not answer" in target.bbctl("--timeout", 1, "status", check=False).refusal
    target.kill()
    assert "nothing listens there" in target.bbctl("status", check=False).refusal
    target.socket.unlink()
    assert "no such socket" in target.bbctl("status", check=False).refusal
