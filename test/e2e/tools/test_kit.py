"""The benchmark kit's mechanics, on tiny runs, and its arithmetic. Nothing here depends on a speed."""

import base64
import json
import os
import re
import signal
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest

from bbforward.channel import Failure
from bbperf.kit import choice, client, ior, jaguar, workload
from bbperf.process import Process, wait_until

WRITE = {
    "path": "/tmp/file",
    "operation": "write",
    "number_of_files": "shared",
    "spatiality": "strided",
    "total_size": 200_000,
    "request_size": 8192,
    "validation": 1,
    "direct_io": 0,
    "stone_wall": 60,
}
OPEN = {"path": "/tmp/file", "operation": "open", "number_of_files": "shared"}


def forge_json(*patterns, **top):
    phases = [{"repetitions": 1, "patterns": [pattern]} for pattern in patterns]
    return json.dumps({"forwarders": 1, "handlers": 1, "dispatchers": 4, "phases": phases, **top}, indent=4)


@pytest.fixture
def start_kit(build, scratch):
    (scratch / "tmp").mkdir()

    def start(*words, inside=(), **env):
        env = {"TMPDIR": scratch / "tmp", "MPLCONFIGDIR": scratch / "mpl", **env}
        return Process([*inside, build.root / "bin/bbkit", *words, "--output", scratch / "out"], env=env)

    yield start
    assert not list((scratch / "tmp").glob("bb-*"))


def results_of(scratch):
    """With the report's plots, each of which must be an SVG."""
    assert sorted(os.listdir(scratch / "out")) == ["report.html", "results.json"]
    report = (scratch / "out/report.html").read_text()
    plots = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', report)
    assert {ElementTree.fromstring(base64.b64decode(plot)).tag.partition("}")[2] for plot in plots} == {"svg"}
    return json.loads((scratch / "out/results.json").read_text()), report, len(plots)


def test_a_workload_is_replayed_through_each_number_of_io_nodes(start_kit, scratch):
    """The last read is of files that nothing has written."""
    read = {**WRITE, "operation": "read", "spatiality": "contiguous", "request_size": 4096 * 3}
    own = {**read, "number_of_files": "individual", "path": "in/put"}
    (scratch / "<a>.json").write_text(forge_json(OPEN, WRITE, read, {**OPEN, "operation": "close"}, own))
    words = ["--workload", scratch / "<a>.json", "--io-nodes", "0,2", "--clients", 2, "--seed", 1]
    with start_kit("forge", *words) as kit:
        kit.wait(300)
    assert "forge 1/15" in kit.stderr and "Median MiB/s" in kit.stdout
    results, report, plots = results_of(scratch)
    runs = results["forge"]["runs"]
    counts = [run["io_nodes"] for run in runs]
    assert Counter(counts) == {0: 5, 1: 5, 2: 5} and counts != sorted(counts)
    for run in runs:
        assert [step["bytes"] for step in run["steps"]] == [0, 196_608, 196_608, 0, 196_608]
        assert (run["writes"], run["reads"]) == ((24 + 16, 16 + 16) if run["io_nodes"] else (0, 0))
    (chosen,) = (each["choice"] for each in results["forge"]["workloads"].values())
    assert chosen["recommended"] <= chosen["best"] and plots == 1 and "<a>" not in report


def test_aggregation_is_counted_and_an_interrupted_run_keeps_its_results(start_kit, scratch):
    with start_kit(
        "aggregation", "--repetitions", 10_000, "--clients", 4, "--size", "256K", "--buffered"
    ) as kit:
        wait_until(lambda: re.search(r"aggregation ([4-9]|\d\d+)/", kit.stderr), "three runs", timeout=120)
        kit.signal(signal.SIGTERM)
        assert kit.wait(check=False).returncode == 130
    results, report, _ = results_of(scratch)
    assert "This run is incomplete" in report and len(results["aggregation"]["runs"]) >= 3
    for run in results["aggregation"]["runs"]:
        assert run["writes"] == 32 and run["backing_writes"] in (
            {32} if run["order"] == "arrival" else range(33)
        )

    (scratch / "out/report.html").unlink()
    with start_kit("--redraw", scratch / "out/results.json") as kit:
        kit.wait()
    assert results_of(scratch)[0] == results


def test_bursts_go_to_the_targets_that_each_instance_names(start_kit, scratch, make_cluster):
    cluster = make_cluster(2)
    (scratch / "cluster").write_text(
        "".join(f"t{n} {target.address}\r\n" for n, target in enumerate(cluster))
    )
    with start_kit(
        "jaguar", "--cluster", scratch / "cluster", "--bursts", "2M", "--clients", 2, "--repetitions", 1
    ) as kit:
        kit.wait(300)
    results, _, plots = results_of(scratch)
    runs = results["jaguar"]["runs"]
    assert Counter(run["instance"]["experiment"] for run in runs) == {
        "burst size": 1, "clients": 2, "stripe width": 2, "sharing": 4, "pairs": 2
    }  # fmt: skip
    due = Counter()
    for each in (each for run in runs for each in run["clients"]):
        for name in (names := each["targets"].split(",")):
            due[name] += each["bytes"] // len(names) + jaguar.STRIPE_BYTES  # and its warm-up
    written = {f"t{n}": sum(job["write_bytes"] for job in t.jobs().values()) for n, t in enumerate(cluster)}
    assert written == due and plots == 17
    assert cluster.run("ls /bb").stdout == ""


# Prints what the real ones do, and only if it can write to the directory that it is given.
STAND_IN = """#!/bin/sh -e
for last; do :; done
echo x >"$last-$PMI_RANK"
test "$PMI_RANK" = 0 || exit 0
case $0 in
*ior) printf 'tasks    : 2\\nwrite     250.50     250.6  0.004\\nread      500.25  501.0 0.002\\n' ;;
*) printf 'SUMMARY rate (in ops/sec): (of 1 iterations)\\n   File creation     :   1200.500   1200.500\\n' ;;
esac
"""


def test_ior_and_mdtest_run_under_the_preload_where_they_are_installed(start_kit, scratch, own_network):
    words = ["ior", "--targets", 1, "--clients", 2, "--repetitions", 1, "--mpi-launcher", "mpiexec.mpich"]
    with start_kit(*words, PATH=os.defpath) as kit:
        assert "neither ior nor mdtest is on PATH" in kit.wait(check=False).refusal
    (scratch / "bin").mkdir()
    for name in ior.PROGRAMS:
        (scratch / "bin" / name).write_text(STAND_IN)
        (scratch / "bin" / name).chmod(0o755)
    with start_kit(*words, inside=own_network, PATH=f"{scratch}/bin:{os.defpath}") as kit:
        kit.wait(300)
    rates = {(run["program"], run["policy"]): run["rates"] for run in results_of(scratch)[0]["ior"]["runs"]}
    moved = {"write": 250.5 * 2**20, "read": 500.25 * 2**20}
    assert rates == {
        ("ior", "fifo"): moved,
        ("ior", "job-fair"): moved,
        ("mdtest", "job-fair"): {"file creation": 1200.5},
    }


# ---- Without processes ----


def test_a_workload_from_windows_reads_as_a_clean_one(tmp_path):
    text = forge_json(OPEN, WRITE)
    (tmp_path / "w.json").write_text(text)
    clean = workload.load(tmp_path / "w.json")
    assert clean.transfers == [workload.Step("write", "tmp/file", True, True, 200_000, 8192, True, False, 60)]
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "w.json").write_text(text, encoding, newline="\r\n")
        assert workload.load(tmp_path / "w.json") == clean


@pytest.mark.parametrize(
    "text, complaint",
    [
        (
            forge_json(OPEN, {**WRITE, "stonewall": 1}),
            'phase 2, pattern 1: "stonewall" is not a key; did you mean "stone_wall"',
        ),
        (forge_json(WRITE, forwarder=2), '"forwarder" is not a key'),
        (forge_json({**WRITE, "operation": "append"}), '"operation" is "append"; it must be "open" or'),
        (forge_json({**WRITE, "request_size": "32K"}), '"request_size" is "32K"; it must be a whole number'),
        (forge_json({**WRITE, "request_size": 0}), '"request_size" is 0'),
        (forge_json({**WRITE, "number_of_files": "individual"}), '"contiguous" for individual files'),
        (forge_json({**WRITE, "direct_io": 1, "request_size": 1000}), "a multiple of 4096"),
        (forge_json({**WRITE, "path": "/tmp/../../x"}), 'without ".."'),
        (forge_json({**OPEN, "operation": "read"}), '"spatiality" is missing'),
        (forge_json(OPEN), "neither reads nor writes"),
        (forge_json(WRITE).replace('"handlers"', '"forwarders"'), '"forwarders" is given twice'),
        (forge_json(WRITE).replace("4,", "4", 1), "not valid JSON: .* line 5"),
        ("[]", "expected an object"),
    ],
    ids=lambda text: text[:24],
)
def test_a_wrong_key_or_value_is_named(tmp_path, text, complaint):
    (tmp_path / "w.json").write_text(text)
    with pytest.raises(Failure, match=complaint):
        workload.load(tmp_path / "w.json")


def test_requests_lie_where_forge_puts_them():
    def offsets(shared, strided):
        step = workload.Step("write", "f", shared, strided, total_size=79, request_size=10)
        layouts = [step.layout(rank, 3) for rank in range(3)]
        return [[first + index * stride for index in range(step.requests(3))] for first, stride in layouts]

    assert offsets(False, False) == [[0, 10]] * 3
    assert offsets(True, False) == [[0, 10], [20, 30], [40, 50]]
    assert offsets(True, True) == [[0, 30], [10, 40], [20, 50]]


def test_patterns_are_the_paper_s_on_its_machine_and_shrink_to_a_lone_node():
    assert "".join(workload.PATTERNS) == "ABCDEFGHIJKLMNOPQRST"
    for pattern in workload.PATTERNS.values():
        nodes, each = workload.scale(pattern, nodes=32, cores=48, least_nodes=8)
        assert (nodes, nodes * each) == (pattern.nodes, pattern.processes)
        assert workload.scale(pattern, nodes=1, cores=2, least_nodes=8) == (8, 1)


def test_validation_finds_a_changed_byte_and_the_stone_wall_ends_a_step(tmp_path):
    path, one = str(tmp_path / "f"), client.Client()
    one.do_prepare(5000)
    one.do_open(path)
    assert one.do_transfer(path, True, 0, 5000, 5000, 10**9, stone_wall_sec=1e-9) == {"bytes": 5000}
    one.do_transfer(path, False, 0, 1000, 1000, 5, validate=True)
    os.pwrite(one.files[path], bytes([os.pread(one.files[path], 1, 3500)[0] ^ 1]), 3500)
    with pytest.raises(Failure, match="at 3000"):
        one.do_transfer(path, False, 0, 1000, 1000, 5, validate=True)
    one.do_close(path)


def test_the_fewest_io_nodes_as_good_as_the_best_are_recommended(build, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(build.root / "lib/bbkit")])
    noise = [0, 3, 1, 4, 2, 7, 5, 9, 8, 6]

    def recommended(*levels):
        chosen = choice.choose(
            {count: [level + n for n in noise] for count, level in zip((0, 1, 2, 4, 8), levels, strict=True)}
        )
        return chosen["best"], chosen["recommended"]

    assert recommended(100, 200, 400, 401, 400.5) == (4, 2)
    assert recommended(400, 100, 100, 100, 100) == (0, 0)
    assert recommended(100, 100.5, 101, 100, 100) == (2, 0)
    assert recommended(100, 100, 100, 100, 400) == (8, 8)


def test_a_straggler_is_named_and_what_all_share_is_not():
    def pairs(*seconds):
        clients = [{"node": "n0", "targets": f"t{n}", "seconds": each} for n, each in enumerate(seconds)]
        return {"instance": {"experiment": jaguar.PAIRS}, "clients": clients}

    assert jaguar.stragglers([pairs(1, 1.1, 4.4), pairs(1, 1, 2), pairs(1, 1, 1)]) == [
        {"kind": "target", "name": "t2", "late": 2, "bursts": 3, "worst_ratio": 4}
    ]
