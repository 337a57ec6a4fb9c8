"""Shares and caps hold for a job as a whole. How closely is for the simulation and `make sharing` to say."""

import itertools
import time
from functools import partial

import pytest

from bbperf.process import wait_until

MIB = 1 << 20
LOAD = {"rw": "write", "bs": "1m", "size": "32m", "iodepth": 8, "time_based": 1, "runtime": "1h", "thread": 1}
WINDOW_BYTES = 32 * MIB
WINDOWS_MAX = 12


def section(job, target, nodes=1):
    return {
        **LOAD,
        "filename": f"/bb/{job}-{target}",
        "bb_job_id": job,
        "bb_job_size": nodes,
        "bb_targets": target,
    }


def written(cluster, id):
    return sum(target.jobs().get(id, {}).get("write_bytes", 0) for target in cluster)


def contest(cluster):
    """
    A job of 16 nodes writes to both targets, and one of 8 nodes to each. The small jobs keep three times as
    many writes waiting, so a target that served them as they came would give the wide job a third as much.
    """
    return cluster.start_fio(
        section("wide", "t0", 16),
        section("wide", "t1", 16),
        {**section("left", "t0", 8), "iodepth": 3 * LOAD["iodepth"]},
        {**section("right", "t1", 8), "iodepth": 3 * LOAD["iodepth"]},
    )


def ratios(target, small):
    """
    For each WINDOW_BYTES that the target writes, the wide job's bytes over the small job's. Windows are
    counted in bytes, so that a slow machine only makes them last longer.
    """

    def counts():
        jobs = target.jobs()
        return [jobs.get(name, {}).get("write_bytes", 0) for name in ("wide", small)]

    def after(start):
        end = counts()
        return sum(end) >= sum(start) + WINDOW_BYTES and end

    wait_until(lambda: all(counts()), "both jobs to write")
    start = counts()
    while True:
        end = wait_until(partial(after, start), "the jobs to go on")
        yield (end[0] - start[0]) / max(end[1] - start[1], 1)
        start = end


def assert_ratio_settles(target, small, expected):
    """
    A window is off if it spans a change, or if a client was kept from its core until its queue ran dry. So
    some may be off, but two in a row must be right.
    """
    seen = []
    for ratio in itertools.islice(ratios(target, small), WINDOWS_MAX):
        seen.append(round(ratio, 2))
        if len(seen) >= 2 and all(0.8 < each / expected < 1.25 for each in seen[-2:]):
            return
    pytest.fail(f"on {target.name}, the wide job wrote {seen} times as much as {small}, not {expected:.2f}")


def test_a_wide_job_gives_way_on_each_target_until_the_other_is_gone(make_cluster):
    cluster = make_cluster(2, "--device-speed", "20MiB/s")
    cluster.rpc("fairshare_set_options", lambda_ms=60_000)
    with contest(cluster):
        # t0 has heard nothing of t1's work, and goes by the jobs' sizes.
        assert_ratio_settles(cluster[0], "left", 2)
        # The wide job is due half of the cluster, which is half of each target.
        cluster[1].rpc("fairshare_set_options", lambda_ms=200)
        assert_ratio_settles(cluster[0], "left", 1)
        assert_ratio_settles(cluster[1], "right", 1)
        cluster[1].kill()
        assert_ratio_settles(cluster[0], "left", 2)


def test_under_fifo_the_same_jobs_get_bytes_by_the_depth_of_their_queues(make_cluster):
    """So the ratios of the test above are the scheduler's doing, and not the load's."""
    cluster = make_cluster(2, "--device-speed", "20MiB/s")
    cluster.bbctl("policy", "fifo")
    with contest(cluster):
        assert_ratio_settles(cluster[0], "left", 1 / 3)


def test_a_cap_is_not_multiplied_by_the_targets(make_cluster):
    cluster = make_cluster(3)
    cluster[2].bbctl("set-job", "capped", "--cap", "8MiB/s")
    began = time.monotonic()
    with cluster.start_fio(*(section("capped", target.name) for target in cluster)):
        wait_until(lambda: written(cluster, "capped") > 24 * MIB, "progress")
        # One writer's open may wait at the home behind another's capped writes.
        wait_until(lambda: all(target.jobs()["capped"]["write_bytes"] for target in cluster), "all to write")
        assert written(cluster, "capped") < 8 * MIB * (time.monotonic() - began + 0.6)
