"""Staging and caches on several targets."""

import os
import time
from pathlib import Path

import pytest
from caches import directory_on
from trees import MIB, describe, noise, plant

from bbperf.process import Process, wait_until


@pytest.fixture
def cluster(make_cluster, pfs):
    return make_cluster(3, "--backing", pfs)


def has_movers(target):
    names = Path(f"/proc/{target.process.pid}/task").glob("*/comm")
    return any(name.read_text() == "bb-mover\n" for name in names)


def test_all_targets_copy_and_a_file_with_a_stripe_on_a_dead_one_fails_by_name(cluster, pfs):
    (pfs / "source").mkdir()
    plant(pfs / "source")
    (pfs / "source/big").write_bytes(noise(12 * MIB))
    top = directory_on(cluster, "t0")
    cluster[0].bbstage("--parallel", 2, "--part-size", "2M", "--stripe-count", 3, "in", pfs / "source", top)
    assert all(has_movers(each) for each in cluster)
    cluster[1].bbstage("--parallel", 2, "out", top, pfs / "back")
    assert describe(pfs / "back") == describe(pfs / "source")

    cluster[2].kill()
    (pfs / "out").mkdir()
    for part_size in ("64M", "2M"):
        words = ["--timeout", 1, "--part-size", part_size, "out", f"{top}/big", pfs / "out"]
        failed = cluster[0].bbstage(*words, check=False)
        assert (failed.returncode, failed.stderr) == (1, f"bbstage: {top}/big: Input/output error\n")
        assert not (pfs / "out/big").exists()
    cluster.run(f"echo at home > {top}/plain")
    cluster[0].bbstage("--timeout", 1, "out", f"{top}/plain", pfs / "out")
    assert (pfs / "out/plain").read_text() == "at home\n"


def test_holes_between_and_inside_narrow_stripes_are_kept_both_ways(cluster, pfs):
    with open(pfs / "sparse", "wb") as file:
        for offset, size in ((3, 100), (MIB - 5000, 300000), (9 * MIB + 70000, 1), (200 * MIB, 2 * MIB)):
            file.seek(offset)
            file.write(noise(size, offset))
        file.truncate(230 * MIB + 1)
    striped = ["--stripe-count", 3, "--stripe-size", "64K", "--part-size", "1G"]
    cluster[1].bbstage(*striped, "in", pfs / "sparse", "/bb/sparse")
    cluster.run(f"cmp /bb/sparse {pfs}/sparse")
    cluster[2].bbstage("out", "/bb/sparse", pfs / "back")
    assert (pfs / "back").read_bytes() == (pfs / "sparse").read_bytes()
    assert (pfs / "back").stat().st_blocks * 512 < 3 * MIB


def test_links_between_trees_are_followed_and_a_tree_is_found_without_the_root(cluster, pfs):
    (pfs / "file").write_text("x")
    first, second = directory_on(cluster, "t1"), directory_on(cluster, "t2")
    cluster.run(f"mkdir {second}/d; ln -s ../{Path(second).name}/d {first}/link; ln -s loop {first}/loop")
    cluster[0].bbstage("in", pfs / "file", f"{first}/link")
    assert cluster.run(f"ls -A {second}/d").stdout == "file\n"
    assert "Too many levels" in cluster[0].bbstage("out", f"{first}/loop", pfs / "x", check=False).stderr

    cluster[0].kill()
    wait_until(lambda: not any(each.members()["t0"]["up"] for each in (cluster[1], cluster[2])), "the news")
    cluster[1].bbstage("--timeout", 1, "out", f"{second}/d/file", pfs / "back")
    assert (pfs / "back").read_text() == "x"


@pytest.mark.parametrize("way", ["in", "out"])
def test_a_copy_goes_on_while_its_home_is_emptied(make_cluster, pfs, way):
    cluster = make_cluster(3, "--backing", pfs, "--device-speed", "100GiB/s")
    (pfs / "file").write_bytes(noise(24 * MIB))
    top = directory_on(cluster, "t1")
    settings = ["--job-id", "j", "--stripe-count", 3, "--parallel", 1]
    words = {"in": ["in", pfs / "file", f"{top}/file"], "out": ["out", f"{top}/file", pfs / "back"]}
    if way == "out":
        cluster[0].bbstage(*settings[2:], *words["in"])
    cluster.rpc("fairshare_set_job", id="j", cap_bytes_per_sec=MIB)

    with Process([cluster[0].build.bbstage, *settings, *words[way]], env=cluster[0].env()) as staging:
        moved = "write_bytes" if way == "in" else "read_bytes"
        wait_until(lambda: cluster[1].jobs().get("j", {}).get(moved), "the copy to reach t1")
        cluster.bbctl("drain", "t1")
        assert staging.returncode is None
        cluster.rpc("fairshare_set_job", id="j", cap_bytes_per_sec=0)
        staging.wait()
    cluster.run(f"cmp {top}/file {pfs}/{'file' if way == 'in' else 'back'}")


def test_sources_that_are_removed_during_a_long_stall_are_still_copied(make_store, make_cluster):
    store = make_store()
    cluster = make_cluster(2, "--backing", store.path)
    top = directory_on(cluster, "t0")
    data = noise(16 * MIB)
    for name in "ab":
        cluster.run(f"cat >{top}/{name}", input=data)
    cluster.rpc("fairshare_set_job", id="j", cap_bytes_per_sec=MIB)
    words = ["--job-id", "j", "--parallel", 1, "out", top, store.path / "out"]

    # Each target copies one file, so one mover is on the files' home and the other is not.
    with Process([cluster[0].build.bbstage, *words], env=cluster[0].env()) as staging:
        wait_until(lambda: len(list(store.path.glob("out/.bbstage-*"))) == 2, "both drafts")
        with store.hung():
            cluster.rpc("fairshare_set_job", id="j", cap_bytes_per_sec=0)
            cluster.run(f"rm {top}/a {top}/b")
            time.sleep(12)  # longer than a target keeps an idle session that holds no files
        staging.wait()
    assert [(store.path / "out" / name).read_bytes() == data for name in "ab"] == [True, True]


def test_a_cache_lives_on_its_home_whichever_target_is_asked(cluster, pfs):
    (pfs / "input").write_bytes(noise(5 * MIB))
    top = directory_on(cluster, "t1")
    cluster[2].bbstage("cache", pfs, top)
    assert "not empty" in cluster.run(f"rmdir {top}", check=False).refusal
    cluster.run(f"mv {top} {top}-renamed")
    top += "-renamed"
    cluster.run(f"cd {top}; mkdir d; cp input d/output; mv d/output d/final; rm input")
    assert "it holds caches" in cluster.bbctl("drain", "t1", check=False).refusal
    cluster[0].bbstage("uncache", top)
    assert (pfs / "d/final").read_bytes() == noise(5 * MIB) and os.listdir(pfs) == ["d"]
    cluster.run(f"rmdir {top}")
