"""Accounting records, bbrun --summary, and eviction."""

import json
import os
import re
import signal
import time

from operating import MIB, ask, rows

from bbctl.watch.accounting import merge
from bbperf.process import Process, run, wait_until

COPY = "head -c 3M /dev/zero >/bb/x; head -c 1M /bb/x >/dev/null"


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def await_leaving(target, job):
    wait_until(lambda: not target.jobs()[job]["active"], "the job's clients to go")


def test_a_job_gets_one_record_however_it_ends(make_target, scratch):
    path = scratch / "accounting"
    target = make_target("--accounting", path)
    began = int(time.time())
    for job in ("deleted", "timed out", "stopped"):
        target.rpc("fairshare_set_job", id="never ran")
        if job != "timed out":
            target.rpc("fairshare_set_job", id=job, user="ann", account="lab", size=8)
        target.run(COPY, env={"BBIO_JOB_ID": job})
        await_leaving(target, job)
    last = target.jobs()
    target.rpc("fairshare_delete_job", id="deleted")
    target.rpc("fairshare_set_options", job_timeout_sec=0)
    wait_until(lambda: len(records(path)) == 2, "two records")
    assert target.rpc("bbtarget_get_accounting") == records(path)
    (row,) = rows(target.bbctl("accounting", "--user", "ann").stdout)
    assert row.items() >= {"JOB": "deleted", "ACCOUNT": "lab", "SIZE": "8", "WRITTEN": "3 MiB"}.items()

    rotated = path.rename(scratch / "rotated")
    target.stop()
    assert [each["id"] for each in records(rotated) + records(path)] == ["deleted", "timed out", "stopped"]
    for record in records(rotated) + records(path):
        assert (record["read_bytes"], record["write_bytes"]) == (MIB, 3 * MIB)
        assert all(record[key] == last[record["id"]][key] for key in ("ops", "wait_us", "user", "size"))
        assert began - 1 <= record["start_sec"] <= record["end_sec"] <= time.time() + 1


def test_without_a_file_or_when_it_fails_the_record_goes_to_the_log(make_target, scratch):
    for options, line in (
        ([], "job j of .* ended: read 1 MiB, wrote 3 MiB"),
        (["--accounting", "/dev/full"], '"j"'),
    ):
        target = make_target(*options)
        target.run(COPY, env={"BBIO_JOB_ID": "j"})
        target.stop()
        assert re.search(line, target.log)
    refused = make_target("--accounting", scratch / "no/such", start=False).spawn().wait(check=False)
    assert refused.returncode == 1 and "pass another --accounting" in refused.stderr


def test_parts_on_several_targets_are_one_job_and_a_later_run_is_another():
    def part(start, end):
        sums = dict.fromkeys(("read_bytes", "write_bytes", "ops", "wait_us", "device_us"), 1)
        return {"id": "j", "user": "u", "start_sec": start, "end_sec": end, "latency_p99_us": end, **sums}

    jobs = merge({"t0": [part(0, 50), part(200, 210)], "t1": [part(70, 80)]}, 60)
    assert [(job["targets"], job["ops"], job["end_sec"]) for job in jobs] == [
        (["t0", "t1"], 2, 80),
        (["t0"], 1, 210),
    ]


def test_a_summary_has_this_runs_part_of_the_jobs_counters(target):
    env = target.env(job_id="j")
    target.run("head -c 5M /dev/zero >/bb/earlier", env=env)
    target.rpc("fairshare_set_job", id="j", cap_bytes_per_sec=20 * MIB)
    before = target.jobs()["j"]
    ran = run(
        [target.build.bbrun, "--summary", "sh", "-c", f"{COPY}; echo out; exit 3"], env=env, check=False
    )
    after = target.jobs()["j"]
    assert (ran.returncode, ran.stdout) == (3, "out\n")
    told = re.fullmatch(
        r"bbrun: in \S+ s the run read 1 MiB and wrote 3 MiB, in (\d+) operations that waited (\S+) s .*\n",
        ran.stderr,
    )
    assert int(told[1]) == after["ops"] - before["ops"] - 2  # less its own two readings
    assert float(told[2]) <= (after["wait_us"] - before["wait_us"]) / 1e6 + 0.001


def test_runs_of_one_job_that_overlap_or_nest_each_get_their_own_summary(target):
    summary = [target.build.bbrun, "--summary"]
    env = target.env(job_id="j")
    waits = "head -c 1M /dev/zero >/bb/a; echo started; until test -e /bb/done; do sleep 0.05; done"
    inner = f"{target.build.bbrun} --summary --job-id other sh -c 'head -c 2M /dev/zero >/bb/b'"
    with Process([*summary, "sh", "-c", waits], env=env) as first:
        wait_until(lambda: first.stdout, "the first run")
        nested = run([*summary, "sh", "-c", f"{inner}; head -c 4M /dev/zero >/bb/done"], env=env)
        first.wait()
    assert re.findall(r"wrote (\d+) MiB", first.stderr + nested.stderr) == ["1", "2", "6"]
    refused = run([*summary * 5, "true"], env=env, check=False)
    assert refused.returncode == 125 and "inside 4 other summaries" in refused.stderr


def test_a_call_of_a_mib_is_one_operation_however_many_pieces_it_has(target):
    target.run("dd if=/dev/zero of=/bb/f bs=1M count=32 status=none", env={"BBIO_JOB_ID": "dd"})
    assert 32 <= target.jobs()["dd"]["ops"] < 48


def test_a_hang_up_of_the_terminal_reaches_a_command_that_is_summed_up(target):
    master, slave = os.openpty()
    script = (
        f"exec setsid -cw {target.build.bbrun} -s sh -c 'echo started; exec sleep 600' <{os.ttyname(slave)}"
    )
    with Process(["sh", "-c", script], env=target.env()) as running:
        wait_until(lambda: running.stdout, "the command")
        os.close(slave)
        os.close(master)
        assert " 0 operations" in running.wait(check=False).refusal


def test_a_summary_passes_signals_on_and_needs_no_target(target):
    script = "echo started; exec sleep 600"
    with Process([target.build.bbrun, "-s", "sh", "-c", script], env=target.env()) as running:
        wait_until(lambda: running.stdout, "the command")
        running.signal(signal.SIGTERM)
        assert running.wait(check=False).returncode == -signal.SIGTERM and " 0 operations" in running.stderr
    target.stop()
    ran = run([target.build.bbrun, "--summary", "echo", "ran"], env=target.env(timeout="0.1"))
    assert ran.stdout == "ran\n" and "no summary: cannot reach a target" in ran.stderr


def test_an_evicted_job_fails_loses_its_locks_and_stays_out_until_it_is_let_in(target):
    rogue = {"BBIO_JOB_ID": "rogue"}
    script = "exec 3>/bb/x; flock 3; echo locked; while echo more >&3; do :; done; exit 9"
    with target.popen(script, env=rogue) as running:
        wait_until(lambda: running.stdout, "the lock")
        assert ask(target, "evict", "rogue", "--for", "1h")["clients"] >= 1
        assert running.wait(check=False).returncode == 9
    assert "an operator has evicted job 'rogue'" in running.stderr
    target.run("flock -w 60 /bb/x test -s /bb/x")
    assert target.run("ls /bb", env=rogue, check=False).returncode != 0
    assert target.bbctl("evict", "rogue", "--for", 0).stdout == "job rogue may connect again\n"
    assert target.run("ls /bb", env=rogue).stdout == "x\n"
