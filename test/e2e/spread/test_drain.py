"""Emptying a target and taking it out of the cluster."""

import copy
import signal
import struct

import pytest
from records import ROOT, Store
from spreading import (
    MIB,
    assert_nothing_is_left,
    durable,
    make_trees,
    member,
    program,
    python,
    reach,
    used_bytes,
    wait_for_view,
    zones,
)

from bbperf.process import Failure, wait_until

LISTING = (
    "cd /bb; find . -mindepth 1 -path '*/busy*' -prune -o -printf '%p %i %m %n %U %s %b %T@ %l\\n' | sort"
)


def populate(cluster, trees):
    script = f"""
        for tree in {[*trees.values(), "/bb"]}:
            write(f"{{tree}}/wide", 1, 9 * MIB + 3)
            write(f"{{tree}}/small", 2, 5000)
            with open(f"{{tree}}/log", "ab", buffering=0) as log:
                for offset in range(0, 2 * MIB, 65536):
                    log.write(pattern(3, offset, 65536))
            os.pwrite(os.open(f"{{tree}}/sparse", os.O_WRONLY | os.O_CREAT), b"end", 1 << 40)
            os.link(f"{{tree}}/small", f"{{tree}}/twin")
            os.symlink("small", f"{{tree}}/link")
            os.setxattr(f"{{tree}}/small", "user.a", b"b")
        for tree in {list(trees.values())}:
            os.makedirs(f"{{tree}}/a/b")
            os.mkdir(f"{{tree}}/busy")
            for number in range(200):
                os.mknod(f"{{tree}}/a/b/{{number}}")
    """
    python(cluster, script)
    return cluster.run(LISTING).stdout


def check_all(through, trees, listing):
    script = f"""
        for tree in {[*trees.values(), "/bb"]}:
            check(f"{{tree}}/wide", 1, 9 * MIB + 3)
            check(f"{{tree}}/link", 2, 5000)
            check(f"{{tree}}/log", 3, 2 * MIB)
            assert os.pread(os.open(f"{{tree}}/sparse", os.O_RDONLY), 9, (1 << 40) - 1) == b"\\0end"
            assert os.getxattr(f"{{tree}}/twin", "user.a") == b"b"
    """
    python(through, script)
    assert through.run(LISTING).stdout == listing


def wait_for_retirement(cluster, name):
    for target in cluster:
        if target.running and target.name != name:
            wait_until(lambda target=target: member(target, name)["state"] == "retired", f"{name} to leave")


@pytest.mark.parametrize(("count", "leaver"), [(3, "t1"), (3, "t0"), (2, "t1")])
def test_a_target_is_emptied_under_load_and_open_files_go_on(make_cluster, scratch, count, leaver):
    cluster = make_cluster(count, devices=["ram:192M"])
    trees = make_trees(cluster)
    listing = populate(cluster, trees)
    stayer = cluster["t1" if leaver == "t0" else "t0"]
    script = f"""
        import random
        busy = "{trees[leaver]}/busy"
        files = [os.open(f"{{busy}}/{{name}}", os.O_RDWR | os.O_CREAT) for name in ("named", "unlinked")]
        directory = os.open(busy, os.O_RDONLY)
        os.unlink(f"{{busy}}/unlinked")
        models = [bytearray(), bytearray()]

        def work(number):
            for fd, model in zip(files, models):
                offset, size = random.randrange(6 * MIB), random.choice((100, 70_000, 2 * MIB))
                model.extend(bytes(max(0, offset + size - len(model))))
                model[offset : offset + size] = data = pattern(number, offset, size)
                assert os.pwrite(fd, data, offset) == size
                if number % 7 == 6:
                    os.ftruncate(fd, offset)
                    del model[offset:]
                assert os.pread(fd, 9 * MIB, 0) == model
            write(f"{{busy}}/new", number, 300)
            os.rename("new", "old", src_dir_fd=directory, dst_dir_fd=directory)
            check(f"{{busy}}/old", number, 300)
            os.mkdir(f"/bb/busy{{number}}")
            os.rmdir(f"/bb/busy{{number}}")

        for number in range(1_000_000):
            work(number)
            if number == 3:
                print("working", flush=True)
            if os.path.exists(sys.argv[1] + "/drained"):
                break
        step("stopped")
        work(0)
    """
    with cluster.popen(program(script, scratch)) as client:
        reach(client, "working")
        assert "has left the cluster" in stayer.bbctl("drain", leaver).stdout
        (scratch / "drained").touch()
        reach(client, "stopped")
        cluster[leaver].stop()
        (scratch / "stopped").touch()
        client.wait()
    check_all(stayer, trees, listing)
    stayer.run("rm -r /bb/*")


@pytest.mark.parametrize("options", [[], ["--fabric", "tcp"]], ids=["hidden", "another is named"])
def test_a_target_that_lacks_its_successors_provider_is_emptied_too(make_cluster, build, options):
    cluster = make_cluster(0, devices=["ram:192M"], start=False)
    successor, leaver = cluster.add("--fabric", "sockets"), cluster.add(*options)
    # Only the system's libfabric has the sockets provider.
    successor.build = copy.copy(build)
    successor.build.bbtarget = build.root / "test/posix/system-libfabric/bin/bbtarget"
    leaver.prefix = [*leaver.prefix, "env", "FI_PROVIDER=tcp"]
    cluster.start()
    trees = make_trees(cluster)
    listing = populate(cluster, trees)
    before = successor.status()["control_bytes"]
    assert "has left the cluster" in cluster.bbctl("drain", "t1").stdout
    assert successor.status()["control_bytes"] - before > 4 * MIB
    assert leaver.log.count("goes by its control port") == 1
    leaver.stop()
    check_all(cluster, trees, listing)


@pytest.mark.parametrize("victim", ["t1", "t0"])
def test_crashes_all_through_a_drain_lose_nothing(make_cluster, scratch, victim):
    options, how = durable(scratch)
    cluster = make_cluster(2, *options, "--device-speed", "2GiB/s", **how)
    trees = make_trees(cluster)
    listing = populate(cluster, trees)
    held, files = used_bytes(cluster[1]), member(cluster[0], "t0")["files"]
    # The heir is slowed so that each moment lasts: in the data, near its end, and among the names.
    moments = [
        ("50MiB/s", lambda: used_bytes(cluster[1]) < held * 0.8),
        ("50MiB/s", lambda: used_bytes(cluster[1]) < held * 0.2),
        ("50MiB/s,op=10ms", lambda: cluster[0].status()["files"] > files + 100),
    ]
    for number, (speed, has_come) in enumerate(moments):
        cluster[0].rpc("bbtarget_set_device_speed", speed=speed)
        if number == 0:
            cluster.bbctl("drain", "t1", "--no-wait")
        wait_until(has_come, "the drain to get on")
        cluster[victim].kill()
        try:
            cluster[victim].start()
        except Failure:
            # The kill came late, and a target that has left does not start.
            assert victim == "t1" and member(cluster[0], "t1")["state"] == "retired"
            break
    wait_for_retirement(cluster, "t1")
    cluster[1].kill()
    cluster[0].restart()
    check_all(cluster, trees, listing)
    cluster.run("rm -r /bb/*")
    assert_nothing_is_left([cluster[0]])


def test_a_zone_that_takes_several_spells_to_copy_is_written_and_checked_meanwhile(make_cluster):
    cluster = make_cluster(2, "--device-speed", "2GiB/s")
    job = {"filename": "/bb/f", "size": "40m", "bs": "1m", "verify": "crc32c"}
    cluster.fio({**job, "rw": "write", "do_verify": 0}, env=cluster.env(targets="t1"))
    cluster[0].rpc("bbtarget_set_device_speed", speed="24MiB/s")
    cluster.bbctl("drain", "t1", "--no-wait")
    cluster.fio({**job, "rw": "randwrite", "io_size": "24m", "verify_backlog": 2, "rate": "16m"})
    cluster[0].rpc("bbtarget_set_device_speed", speed="2GiB/s")
    wait_for_retirement(cluster, "t1")
    cluster[1].kill()
    cluster.fio({**job, "rw": "read"})
    assert used_bytes(cluster[0]) == 40 * MIB


def test_data_and_holes_are_found_while_their_zones_move(make_cluster, scratch):
    cluster = make_cluster(2, "--device-speed", "64MiB/s")
    script = """
        fd = os.open("/bb/sparse", os.O_RDWR | os.O_CREAT)
        starts = [MIB << shift for shift in range(5, 25)]
        for start in starts:
            os.pwrite(fd, pattern(1, start, MIB), start)
        print("written", flush=True)
        while not os.path.exists(sys.argv[1] + "/drained"):
            for start in starts:
                assert os.lseek(fd, start // 2 + MIB, os.SEEK_DATA) == start
                assert os.lseek(fd, start, os.SEEK_HOLE) == start + MIB
    """
    with cluster.popen(program(script, scratch), env=cluster.env(targets="t1")) as client:
        reach(client, "written")
        cluster.bbctl("drain", "t1")
        (scratch / "drained").touch()
        client.wait()


def test_a_call_that_took_effect_at_a_target_that_then_left_is_not_made_again(make_cluster):
    cluster = make_cluster(3)
    trees = make_trees(cluster)

    def requests():
        return sum(each["requests"] for each in cluster[0].rpc("bbtarget_get_reactors"))

    # The root has the client ask again until the home has done its part.
    cluster[2].process.signal(signal.SIGSTOP)
    before = requests()
    with cluster.popen(program(f"os.rmdir({trees['t2']!r})")) as client:
        wait_until(lambda: requests() > before + 20, "the removal to begin")
        client.signal(signal.SIGSTOP)
        cluster[2].process.signal(signal.SIGCONT)
        wait_for_view(cluster)
        assert "has left the cluster" in cluster[1].bbctl("drain", "t0").stdout
        assert len(cluster[1].run("ls /bb").stdout.split()) == 2
        client.signal(signal.SIGCONT)
        client.wait()


def test_two_targets_are_emptied_at_once(make_cluster):
    cluster = make_cluster(3)
    trees = make_trees(cluster)
    listing = populate(cluster, trees)
    for name in ("t0", "t1"):
        cluster[2].bbctl("drain", name, "--no-wait")
    for name in ("t0", "t1"):
        wait_for_retirement(cluster, name)
        cluster[name].kill()
    check_all(cluster[2], trees, listing)


def test_a_drain_waits_for_a_target_that_is_down_and_can_be_stopped(make_cluster):
    cluster = make_cluster(3)
    trees = make_trees(cluster)
    listing = populate(cluster, trees)
    cluster[2].process.signal(signal.SIGSTOP)
    wait_until(lambda: not member(cluster[1], "t2")["up"], "t2 to count as down")
    cluster.bbctl("drain", "t1", "--no-wait")
    wait_until(lambda: "t2, which is down" in cluster[1].rpc("bbtarget_get_drain")["note"], "it to say why")
    assert "takes new data again" in cluster.bbctl("drain", "t1", "--stop").stdout
    cluster[2].process.signal(signal.SIGCONT)
    wait_for_view(cluster)
    wait_until(lambda: member(cluster[0], "t1")["state"] == "active", "t0 to hear of it")
    check_all(cluster, trees, listing)
    python(cluster, "write('/bb/later', 1, 4 * MIB)")
    assert "t1" in zones(cluster, "/bb/later")[0]


def test_a_start_on_a_blank_device_in_mid_drain_gives_up_no_stripe(make_cluster, scratch):
    options, devices = durable(scratch)
    cluster = make_cluster(3, *options, "--device-speed", "2GiB/s", **devices)
    for leaver in ("t1", "t2"):
        python(cluster, f"write('/bb/{leaver}', 1, 8 * MIB)", targets=leaver)
        target, true = cluster[leaver], cluster[leaver].devices
        target.rpc("bbtarget_set_device_speed", speed="1MiB/s")
        cluster.bbctl("drain", leaver, "--no-wait")
        wait_until(lambda name=leaver: member(cluster[0], name)["state"] == "draining", "t0 to hear of it")
        target.kill()
        target.devices = [scratch / f"blank-{leaver}"]
        assert target.spawn().wait(check=False).returncode == 1
        target.devices = true
        target.start()
        wait_for_retirement(cluster, leaver)
        target.kill()
        python(cluster[0], f"check('/bb/{leaver}', 1, 8 * MIB)")


def test_an_idle_open_file_outlives_its_name_after_its_home_has_left(make_cluster, scratch):
    cluster = make_cluster(2)
    path = make_trees(cluster)["t1"] + "/held"
    script = f"""
        write("{path}", 1, 5000)
        fd = os.open("{path}", os.O_RDONLY)
        step("opened")
        assert os.pread(fd, 9000, 0) == pattern(1, 0, 5000)
    """
    with cluster.popen(program(script, scratch)) as client:
        reach(client, "opened")
        cluster.bbctl("drain", "t1")
        cluster[0].run(["rm", path])
        (scratch / "opened").touch()
        client.wait()


def test_a_leaver_whose_heir_is_written_off_finds_another(make_cluster, scratch):
    """
    t1 has recorded the offer of its names to t2, and t2 has died before committing. No kill can be sure to
    land between the two, so the offer is written into t1's stopped store.
    """
    options, how = durable(scratch, "64M")
    cluster = make_cluster(3, *options, **how)
    tree = make_trees(cluster)["t1"]
    cluster.run(f"touch {tree}/kept")
    offer = struct.pack("<QI4x", 1, member(cluster[0], "t2")["shard"])
    cluster[2].kill()
    wait_for_view(cluster)
    cluster.bbctl("drain", "t1", "--no-wait")
    wait_until(lambda: "t2, which is down" in cluster[1].rpc("bbtarget_get_drain")["note"], "it to wait")
    cluster[1].stop()
    Store(cluster[1]).set(ROOT, "spread.offer", offer)
    cluster[1].start()
    wait_until(lambda: "cannot hand its" in cluster[1].rpc("bbtarget_get_drain")["note"], "it to ask t2")
    assert member(cluster[1], "t1")["state"] == "draining"
    cluster[0].rpc("bbtarget_write_off", name="t2")
    wait_for_retirement(cluster, "t1")
    cluster[1].kill()
    assert cluster[0].run(["ls", tree]).stdout == "kept\n"


def test_a_drain_whose_names_do_not_fit_waits_and_says_so(make_cluster):
    cluster = make_cluster(2, devices=lambda name: ["ram:16M" if name == "t0" else "ram:128M"])
    tree = make_trees(cluster)["t1"]
    cluster.run(f"cd {tree}; seq 5000 | xargs mkdir")
    cluster.bbctl("drain", "t1", "--no-wait")
    wait_until(lambda: "room for the names" in cluster[1].rpc("bbtarget_get_drain")["note"], "it to say why")
    cluster.run(f"cd {tree}; seq 3001 5000 | xargs rmdir")
    wait_for_retirement(cluster, "t1")
    assert len(cluster[0].run(["ls", tree]).stdout.split()) == 3000


def test_a_drain_that_cannot_succeed_is_refused_and_a_lost_target_is_written_off(make_cluster):
    cluster = make_cluster(2, devices=lambda name: ["ram:32M" if name == "t0" else "ram:128M"])
    trees = make_trees(cluster)
    python(cluster, "write('/bb/big', 1, 40 * MIB)", targets="t1")
    python(cluster, "write('/bb/kept', 2, 2 * MIB)", targets="t0")
    assert "remove files or add a target" in cluster.bbctl("drain", "t1", check=False).refusal
    assert 'no target named "t9"' in cluster.bbctl("drain", "t9", check=False).refusal
    assert "t1 is up" in cluster.bbctl("drain", "t1", "--lost", check=False).refusal
    cluster[1].kill()
    wait_for_view(cluster)
    assert "no other target" in cluster.bbctl("drain", "t0", check=False).refusal
    cluster.bbctl("drain", "t1", "--lost")
    script = f"""
        assert fails(check, "/bb/big", 1, 40 * MIB) == "EIO"
        check("/bb/kept", 2, 2 * MIB)
        assert os.listdir("{trees["t1"]}") == []
    """
    python(cluster, script)
    assert used_bytes(cluster[0]) == 2 * MIB
