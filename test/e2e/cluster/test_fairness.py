"""Shares and caps hold for a job as a whole. How closely is for the simulation and `make sharing` to say."""

import time

from bbperf.process import wait_until

MIB = 1 << 20
LOAD = {"rw": "write", "bs": "1m", "size": "8m", "iodepth": 16, "time_based": 1, "runtime": "1h", "thread": 1}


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


def test_a_wide_job_gives_way_on_each_target_until_the_other_is_gone(make_cluster):
    cluster = make_cluster(2, "--device-speed", "20MiB/s")
    sections = [
        section("wide", "t0", 16),
        section("wide", "t1", 16),
        section("left", "t0", 8),
        section("right", "t1", 8),
    ]

    def ratio_is(target, small, low, high):
        jobs = target.jobs()
        return (
            jobs.get(small, {}).get("write_bytes")
            and low < jobs["wide"]["share"] / (jobs[small]["share"] or 1) < high
        )

    cluster.rpc("fairshare_set_options", lambda_ms=60_000)
    with cluster.start_fio(*sections):
        wait_until(lambda: ratio_is(cluster[0], "left", 1.99, 2.01), "the local view")
        cluster[1].rpc("fairshare_set_options", lambda_ms=200)
        wait_until(lambda: ratio_is(cluster[0], "left", 0.8, 1.25), "t0 to share as the cluster should")
        wait_until(lambda: ratio_is(cluster[1], "right", 0.8, 1.25), "t1 to")
        cluster[1].kill()
        wait_until(lambda: ratio_is(cluster[0], "left", 1.99, 2.01), "the local view again")


def test_a_cap_is_not_multiplied_by_the_targets(make_cluster):
    cluster = make_cluster(3)
    cluster[2].bbctl("set-job", "capped", "--cap", "8MiB/s")
    began = time.monotonic()
    with cluster.start_fio(*(section("capped", target.name) for target in cluster)):
        wait_until(lambda: written(cluster, "capped") > 24 * MIB, "progress")
        # One writer's open may wait at the home behind another's capped writes.
        wait_until(lambda: all(target.jobs()["capped"]["write_bytes"] for target in cluster), "all to write")
        assert written(cluster, "capped") < 8 * MIB * (time.monotonic() - began + 0.6)
