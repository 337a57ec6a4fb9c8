"""The mechanics of the demo, the benchmark and their harness. Nothing here depends on the figures."""

import contextlib
import json
import signal
import sys
from pathlib import Path

import pytest

from bbperf.build import CHECKOUT
from bbperf.endurance import soak
from bbperf.process import Failure, Process, cpus, run, wait_until
from bbperf.slow_store import why_no_fuse


def start(build, scratch, module, *words):
    """Its temporary files go under `scratch`, whose name also marks each process that it starts."""
    (scratch / "tmp").mkdir()
    env = {
        "BB_BUILD": build.root,
        "PYTHONPATH": f"{CHECKOUT}/app/bbctl:{CHECKOUT}/scripts/perf",
        "TMPDIR": scratch / "tmp",
        "MPLCONFIGDIR": scratch,
    }
    return Process([sys.executable, "-B", "-u", "-m", f"bbperf.{module}", *words], env=env)


def processes_of(scratch):
    found = []
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if f"TMPDIR={scratch}/tmp".encode() in environ.read_bytes():
                found.append(environ.parent.name)
    return found


def assert_nothing_is_left(scratch):
    assert processes_of(scratch) == []
    assert list((scratch / "tmp").iterdir()) == []


def test_the_demo_copies_competes_draws_and_clears_up(build, scratch):
    with start(build, scratch, "demo", "--seconds", 1, "--output", scratch) as demo:
        shown = demo.wait().stdout
    assert "came back the same" in shown and "80.0%" in shown
    assert shown.count(" s |") == 4
    rates = json.loads((scratch / "demo.json").read_text())["mib_per_sec"]
    assert {policy: list(jobs) for policy, jobs in rates.items()} == dict.fromkeys(
        ["fifo", "size-fair"], ["simulation", "greedy"]
    )
    assert (scratch / "demo.png").read_bytes().startswith(b"\x89PNG")
    assert_nothing_is_left(scratch)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_demo_leaves_nothing_running(build, scratch, ending):
    with start(build, scratch, "demo", "--seconds", 100, "--output", scratch) as demo:
        wait_until(lambda: " s |" in demo.stdout or demo.returncode is not None, "the first bar")
        assert len(processes_of(scratch)) >= 3, demo.stderr
        demo.signal(ending)
        assert demo.wait(check=False).returncode == (130 if ending == signal.SIGINT else -ending)
    if ending == signal.SIGINT:
        assert demo.stderr == ""
        assert_nothing_is_left(scratch)
    wait_until(lambda: not processes_of(scratch), "its children to end")


@pytest.mark.skipif(len(cpus()) < 2, reason="needs two cores")
def test_the_benchmark_measures_both_sides(build, scratch):
    brief = ["--seconds", 1, "--rounds", 1, "--no-warm-up", "--working-set", "16M"]
    with start(build, scratch, "bench", "write-1m", *brief, "--json", scratch / "out.json") as bench:
        assert "stock SPDK" in bench.wait().stdout
    ((name, case),) = json.loads((scratch / "out.json").read_text())["cases"].items()
    assert name == "write-1m"
    assert 0 < case["ratio"] == case["ours"][0] / case["rival"][0]
    assert_nothing_is_left(scratch)


@pytest.mark.skipif(len(cpus()) < 2, reason="needs two cores")
def test_the_benchmark_times_the_preload(build, scratch):
    words = [
        "preload-first-read",
        "preload-miss",
        "--seconds",
        1,
        "--rounds",
        1,
        "--json",
        scratch / "out.json",
    ]
    with start(build, scratch, "bench", *words) as bench:
        assert "+200 ns" in bench.wait().stdout
    cases = json.loads((scratch / "out.json").read_text())["cases"].values()
    assert [case["ours"][0] > 0 and case["rival"][0] > 0 for case in cases] == [True, True]
    assert_nothing_is_left(scratch)


@pytest.mark.skipif(len(cpus()) < 2, reason="needs two cores")
def test_a_job_goes_on_beside_each_nuisance(build, scratch):
    brief = ["--seconds", 1, "--rounds", 1, "--no-warm-up", "--ours-only", "--target-options=--idle sleep"]
    with start(build, scratch, "bench", "nuisance-*", *brief, "--json", scratch / "out.json") as bench:
        bench.wait()
    cases = json.loads((scratch / "out.json").read_text())["cases"].values()
    assert [case["ours"][0] > 0 for case in cases] == [True] * 5
    assert_nothing_is_left(scratch)


def test_a_short_soak_verifies_its_data_through_kills_and_files_are_counted(build, scratch):
    words = ["--seconds", 3, "--files", 3000, "--directory", scratch / "tmp"]
    with start(build, scratch, "endurance", *words) as endurance:
        assert endurance.wait().stderr == ""
    assert "all space came back" in endurance.stdout and "each of 3,000 files" in endurance.stdout
    assert_nothing_is_left(scratch)


def test_a_soak_that_is_long_enough_to_judge_memory_misses_its_goal_if_that_grows():
    growing = [sample << 20 for sample in range(soak.JUDGED_SAMPLES_MIN)]
    assert soak.flatness("a target", growing).met is False
    assert soak.flatness("a target", [1 << 20] * len(growing)).met is True
    assert soak.flatness("a target", growing[:-1]).met is None


def test_the_soaks_client_catches_a_wrong_byte_and_a_lost_append(scratch):
    ours, mirror = scratch / "ours", scratch / "mirror"
    mirror.mkdir()
    (mirror / "stop").touch()

    def step(check):
        return run([sys.executable, soak.CLIENT, ours, mirror, "seed", 1], check=check)

    assert [step(check=True).stderr, step(check=True).stderr] == ["", ""]
    (ours / "log").write_bytes(bytes(byte ^ 1 for byte in (mirror / "log").read_bytes()))
    assert "differs" in step(check=False).refusal
    (ours / "log").write_bytes(b"")
    assert "does not have the 3 appends" in step(check=False).refusal


@pytest.mark.skipif(len(cpus()) < 2, reason="needs two cores")
def test_the_benchmark_times_metadata_beside_the_fabric_and_an_idle_target(build, scratch):
    brief = ["--seconds", 1, "--rounds", 1, "--working-set", "16M", "--json", scratch / "out.json"]
    with start(build, scratch, "bench", "trips-create", "idle", *brief) as bench:
        assert "at most 3.00" in bench.wait().stdout
    cases = json.loads((scratch / "out.json").read_text())["cases"]
    assert cases["trips-create"]["ratio"] > 0 and cases["idle"]["ours"][0] > 0
    assert (cases["idle"]["rival"], cases["idle"]["ratio"]) == ([], None)
    assert_nothing_is_left(scratch)


def test_a_command_that_overruns_is_killed_with_children_that_left_its_session(scratch):
    with Process(["sh", "-c", "setsid sleep 100 & wait"], env={"TMPDIR": scratch / "tmp"}) as shell:
        wait_until(lambda: len(processes_of(scratch)) == 2, "the child")
        with pytest.raises(Failure, match="did not end"):
            shell.wait(timeout=0.1)
    wait_until(lambda: not processes_of(scratch), "both to end", timeout=30)


def test_a_failing_command_is_reported_with_its_output():
    with pytest.raises(Failure, match="status 3\nit broke"):
        run(["sh", "-c", "cat >&2; exit 3"], input="it broke")


@pytest.mark.parametrize("part", ["copying", "bursts"])
def test_the_staging_experiments_print_their_table(build, scratch, part):
    if part == "bursts" and (why := why_no_fuse()):
        pytest.skip(f"needs FUSE: {why}")
    with start(build, scratch, "staging", "--rounds", 1, "--shrink", 64, "--only", part) as script:
        table = script.wait(300).stdout
    assert table.count("against `cp -r`") == 6 if part == "copying" else "stall of" in table
    assert_nothing_is_left(scratch)
