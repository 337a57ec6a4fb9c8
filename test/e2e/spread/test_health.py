"""A cluster in which one target's drive fails or hangs."""

import json
import signal
import time

import pytest
from drives import Drive, bdev_config, stop_sick
from spreading import layout, make_trees, member, python, zones

from bbperf.process import wait_until


@pytest.fixture
def drives(scratch):
    """The log stays on the first, so the second has only files' data."""
    return [Drive(scratch, name) for name in ("first", "second")]


@pytest.fixture
def cluster(make_cluster, scratch, drives):
    """t2 has the drives, and much the most room for files, so it would be any other's heir."""
    made = make_cluster(2, devices=["ram:64M"], start=False)
    config = bdev_config(scratch / "config", *(call for each in drives for call in each.calls))
    made.add("--json", config, "--device-timeout", "3", devices=[each.spec for each in drives])
    return made.start()


def await_report(cluster, health):
    for target in cluster:
        wait_until(lambda target=target: member(target, "t2")["health"] == health, f"t2 to be {health}")


def make_sick(cluster, drives, tree, health):
    if health == "failing":
        drives[1].fail(cluster[2], "write")
    else:
        (drives[0].hang if health == "hung" else drives[0].fail)(cluster[2], "flush")
    # A store takes its devices in turn, so some of these succeed while only one fails.
    script = f"""
        file = os.open("{tree}/first", os.O_WRONLY | os.O_CREAT)
        assert [fails(os.pwrite, file, bytes(4096), 0) for _ in range(12)].count("EIO") >= 3
    """
    python(cluster, script, targets="t2")
    await_report(cluster, health)


def free_bytes(through):
    return int(python(through, "space = os.statvfs('/bb'); print(space.f_bavail * space.f_frsize)"))


@pytest.mark.parametrize(
    ("health", "cause"),
    [
        ("read-only", "bdev:first: cannot "),
        ("hung", "bdev:first has been timed out"),
        ("failing", "bdev:second keeps failing to write"),
    ],
)
def test_a_sick_target_is_shown_and_gets_nothing_new(cluster, drives, health, cause):
    trees = make_trees(cluster)
    python(cluster, f"write('{trees['t0']}/old', 1, 6 * MIB)")
    make_sick(cluster, drives, trees["t0"], health)

    python(cluster, f"os.unlink('{trees['t0']}/old'); os.unlink('{trees['t0']}/first')")
    for number in range(12):
        python(
            cluster, f"os.mkdir('/bb/new{number}'); write('/bb/new{number}/f', 2, 3 * MIB)", stripe_count=0
        )
        assert "t2" not in str(layout(cluster, f"/bb/new{number}/f"))
        python(cluster, f"check('/bb/new{number}/f', 2, 3 * MIB); os.truncate('/bb/new{number}/f', 0)")
    python(cluster, f"write('{trees['t1']}/wide', 3, 4 * MIB)")
    assert set(zones(cluster, f"{trees['t1']}/wide")[0]) == {"t0", "t1"}

    def counts_only_the_healthy():
        expected = sum(cluster[name].status()["free_bytes"] for name in ("t0", "t1"))
        listed = json.loads(cluster.bbctl("--json", "df").stdout)["free_bytes"]
        return listed == expected == free_bytes(cluster)

    wait_until(counts_only_the_healthy, "t2's free space to be left out")
    listing = cluster.bbctl("cluster").stdout
    assert f"up, {health}" in listing and "t2 gets no new data" in listing
    assert f"{health}: {cause}" in cluster.bbctl("--target", "t2", "status").stdout
    findings = json.loads(cluster.bbctl("--json", "doctor", check=False).stdout)
    assert any(each["state"] == "fail" and f"t2 is {health}: {cause}" in each["found"] for each in findings)
    assert f'bbtarget_health{{health="{health}",target="t2"}} 1' in cluster.bbctl("exporter", "--once").stdout

    if health != "failing":
        python(cluster, f"assert fails(os.rmdir, '{trees['t2']}') == 'EIO'; os.listdir('{trees['t2']}')")
        stop_sick(cluster[2])
    cluster[2].restart()
    await_report(cluster, "ok")


def test_a_failing_target_gets_none_of_a_drained_ones_files_and_can_itself_be_drained(cluster, drives):
    trees = make_trees(cluster)
    python(cluster, f"write('{trees['t1']}/f', 1, 8 * MIB)", targets="t1")
    make_sick(cluster, drives, trees["t0"], "failing")
    assert "its heir is t0" in cluster.bbctl("drain", "t1").stdout
    assert set(zones(cluster, f"{trees['t1']}/f")[0]) == {"t0"}
    assert "no other target" in cluster.bbctl("drain", "t0", check=False).refusal
    cluster.bbctl("drain", "t2")
    python(cluster, f"check('{trees['t1']}/f', 1, 8 * MIB)")


def test_a_read_only_target_is_no_heir_and_is_not_drained(cluster, drives):
    make_sick(cluster, drives, make_trees(cluster)["t0"], "read-only")
    assert "restart it first" in cluster.bbctl("drain", "t2", check=False).refusal
    cluster[1].kill()
    wait_until(lambda: not member(cluster[2], "t1")["up"], "t1 to be missed")
    assert "cannot be an heir" in cluster[2].bbctl("drain", "t1", "--lost", check=False).refusal
    stop_sick(cluster[2])


def test_a_drain_waits_for_a_read_only_home_of_its_stripes_and_names_it(cluster, drives):
    trees = make_trees(cluster)
    python(cluster, f"write('{trees['t2']}/f', 1, 2 * MIB)", targets="t1")
    make_sick(cluster, drives, trees["t0"], "read-only")
    cluster.bbctl("drain", "t1", "--no-wait")
    wait_until(lambda: "t2, which is read-only" in cluster[1].rpc("bbtarget_get_drain")["note"], "the note")
    stop_sick(cluster[2])
    cluster.start().bbctl("drain", "t1")
    python(cluster, f"check('{trees['t2']}/f', 1, 2 * MIB)")


def test_a_target_whose_offer_is_not_durable_does_not_have_its_successor_commit(cluster, drives):
    """After a crash it would not know of the offer, and would serve names that its successor has taken."""
    tree = make_trees(cluster)["t2"]
    cluster.run(f"touch {tree}/kept")

    def drain():
        return cluster[2].rpc("bbtarget_get_drain")

    # While the drain waits for t1, the offer is the next thing that it will log.
    cluster[1].process.signal(signal.SIGSTOP)
    wait_until(lambda: not member(cluster[2], "t1")["up"], "t1 to count as down")
    cluster[2].bbctl("drain", "t2", "--no-wait")
    wait_until(lambda: "t1, which is down" in drain()["note"], "the drain to wait")
    time.sleep(0.5)  # The label is flushed once the log is quiet, and must not be what fails.
    drives[0].fail(cluster[2], "flush")
    cluster[1].process.signal(signal.SIGCONT)
    wait_until(lambda: "restart it" in drain()["note"] or drain()["state"] == "retired", "the offer to fail")
    stop_sick(cluster[2])
    assert member(cluster[0], "t2")["state"] == "draining"

    cluster[2].start()
    wait_until(lambda: member(cluster[0], "t2")["state"] == "retired", "t2 to leave")
    assert cluster[0].run(["ls", tree]).stdout == "kept\n"


def test_a_home_that_fails_data_writes_has_its_new_files_kept_elsewhere_until_it_recovers(cluster, drives):
    tree = make_trees(cluster)["t2"]
    make_sick(cluster, drives, tree, "failing")
    script = f"""
        for number in range(20):
            write(f"{tree}/{{number}}", number, 5000)
            check(f"{tree}/{{number}}", number, 5000)
    """
    python(cluster, script, stripe_count=0)
    drives[1].recover(cluster[2])
    python(cluster, f"write('{tree}/second', 1, 2 * MIB)", targets="t2")
    await_report(cluster, "ok")


def test_a_directory_whose_home_fails_as_it_is_made_is_made_elsewhere(cluster, drives):
    drives[0].fail(cluster[2], "flush")
    names = [f"d{number}" for number in range(12)]
    python(
        cluster,
        f"for name in {names}: os.mkdir('/bb/' + name); write(f'/bb/{{name}}/f', 1, 10)",
        stripe_count=0,
    )
    await_report(cluster, "read-only")
    assert sorted(cluster.run(["ls", "/bb"]).stdout.split()) == sorted(names)
    stop_sick(cluster[2])
