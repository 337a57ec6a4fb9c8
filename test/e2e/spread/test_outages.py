"""Targets that are down, come back empty, or are killed in the middle of a change that spans several."""

import random
import signal

import pytest
from spreading import (
    MIB,
    assert_nothing_is_left,
    durable,
    make_trees,
    program,
    python,
    reach,
    used_bytes,
    wait_for_view,
)

from bbperf.process import wait_until


@pytest.fixture
def cluster(make_cluster, scratch):
    options, how = durable(scratch)
    return make_cluster(3, *options, **how)


def test_while_a_target_is_down_only_the_files_that_need_it_wait(cluster, scratch):
    trees = make_trees(cluster)
    python(cluster, f"write('{trees['t1']}/wide', 1, 6 * MIB); write('{trees['t2']}/small', 2, 100)")
    python(cluster, f"write('{trees['t1']}/narrow', 3, 6 * MIB)", targets="t0,t1")
    cluster[2].kill()
    wait_for_view(cluster)
    script = f"""
        check("{trees["t1"]}/narrow", 3, 6 * MIB)
        for number in range(8):
            os.mkdir(f"/bb/new{{number}}")
            write(f"/bb/new{{number}}/f", number, 3 * MIB)
            check(f"/bb/new{{number}}/f", number, 3 * MIB)
    """
    python(cluster, script)
    script = f"""
        assert fails(check, "{trees["t1"]}/wide", 1, 6 * MIB) == "EIO"
        assert fails(os.stat, "{trees["t2"]}/small") == "EIO"
        assert os.stat("{trees["t1"]}/wide").st_size == 6 * MIB
    """
    python(cluster, script, timeout="0.3")
    waiting = f"""
        print("begun", flush=True)
        check("{trees["t1"]}/wide", 1, 6 * MIB)
        check("{trees["t2"]}/small", 2, 100)
    """
    with cluster.popen(program(waiting, scratch)) as reader:
        reach(reader, "begun")
        cluster[2].start()
        reader.wait()


def test_a_tree_does_not_need_the_root(cluster):
    trees = make_trees(cluster)
    cluster[0].kill()
    wait_for_view(cluster)
    python(cluster[1], f"write('{trees['t2']}/f', 1, 4 * MIB); check('{trees['t2']}/f', 1, 4 * MIB)")


@pytest.mark.parametrize("lost", ["t0", "t1"])
def test_what_a_ram_target_held_is_an_error_and_never_zeros(make_cluster, lost):
    cluster = make_cluster(3)
    trees = make_trees(cluster)
    python(cluster, f"write('{trees['t2']}/f', 1, 6 * MIB); write('{trees[lost]}/f', 2, 6 * MIB)")
    cluster[lost].kill()
    cluster[lost].start()
    wait_for_view(cluster)
    kept = sorted(path.removeprefix("/bb/") for name, path in trees.items() if name != lost)
    wait_until(lambda: cluster.run("ls /bb").stdout.split() == kept, "the root to list what is left")
    script = f"""
        fd, errors = os.open("{trees["t2"]}/f", os.O_RDWR), []
        for offset in range(0, 6 * MIB, MIB):
            errors.append(fails(os.pread, fd, MIB, offset))
            assert errors[-1] or os.pread(fd, MIB, offset) == pattern(1, offset, MIB)
        assert set(errors) == {{None, "EIO"}}, errors
        assert fails(os.stat, "{trees[lost]}/f") == "ENOENT"
        write("{trees["t2"]}/f", 3, 6 * MIB)
        check("{trees["t2"]}/f", 3, 6 * MIB)
    """
    python(cluster, script)
    cluster.run("rm -r /bb/*")
    assert_nothing_is_left(cluster)


def test_the_root_drops_more_stubs_of_a_lost_store_than_it_has_room_for_intents(make_cluster):
    cluster = make_cluster(2, devices=["ram:128M"])
    script = """
        homes = []
        while homes.count(b"t1") < 1100:
            path = f"/bb/{len(homes)}"
            os.mkdir(path)
            homes.append(os.getxattr(path, "bbtarget.layout").split()[1])
        print(homes.count(b"t0"))
    """
    kept = int(python(cluster, script))
    cluster[1].restart()
    # A look at a stub would start a review by itself, so this only lists the names.
    wait_until(lambda: int(python(cluster, "print(len(os.listdir('/bb')))")) == kept, "the stubs to go")


def test_a_store_that_was_alone_founds_a_cluster_and_its_files_grow_into_it(
    make_cluster, make_target, scratch
):
    options, how = durable(scratch)
    alone = make_target(*options, devices=[scratch / "t0"])
    python(alone, "os.mkdir('/bb/old'); write('/bb/old/f', 1, 3 * MIB + 5)")
    alone.stop()
    cluster = make_cluster(2, *options, **how)
    script = """
        os.pwrite(os.open("/bb/old/f", os.O_WRONLY), pattern(1, 3 * MIB, 5 * MIB), 3 * MIB)
        check("/bb/old/f", 1, 8 * MIB)
    """
    python(cluster, script)
    assert used_bytes(cluster[1]) == 2 * MIB


# Each is begun while t2, which has a part in it, is stopped: how to begin it, and what must hold in the end.
CHANGES = {
    "unlink": ("os.unlink(f'{t1}/f')", "assert os.listdir(t1) == []"),
    "truncate": (
        "os.truncate(f'{t1}/f', MIB + 7); os.truncate(f'{t1}/f', 6 * MIB)",
        "assert open(f'{t1}/f', 'rb').read() == pattern(1, 0, MIB + 7) + bytes(5 * MIB - 7)",
    ),
    "create": ("write(f'{t1}/g', 2, 6 * MIB)", "check(f'{t1}/g', 2, 6 * MIB)"),
    "mkdir": ("os.mkdir(spare)", "assert os.listdir(spare) == []"),
    "rmdir": ("os.rmdir(t2)", "assert fails(os.stat, t2) == 'ENOENT'"),
    "rename": ("os.rename(t1, t2)", "check(f'{t2}/f', 1, 6 * MIB); assert fails(os.stat, t1) == 'ENOENT'"),
}


def test_a_crash_in_the_middle_of_a_change_that_spans_targets_leaks_nothing(cluster):
    trees = make_trees(cluster)
    spares = make_trees(cluster, "spare")
    names = f"t1, t2, spare = {trees['t1']!r}, {trees['t2']!r}, {spares['t2']!r}\n"
    for change, (begin, outcome) in CHANGES.items():
        cluster.run(f"rm -rf /bb/*; mkdir {trees['t1']} {trees['t2']}")
        python(cluster, f"write('{trees['t1']}/f', 1, 6 * MIB)")
        driver = cluster["t1" if change in ("unlink", "truncate", "create") else "t0"]
        with cluster.popen(
            program(f"{names}print('up', flush=True); os.kill(os.getpid(), 19); {begin}")
        ) as client:
            reach(client, "up")
            requests = driver.rpc("bbtarget_get_reactors")[0]["requests"]
            cluster[2].process.signal(signal.SIGSTOP)

            def has_begun(client=client, driver=driver, requests=requests):
                client.signal(signal.SIGCONT)
                served = driver.rpc("bbtarget_get_reactors")[0]["requests"] - requests
                return client.returncode is not None or served >= 3

            wait_until(has_begun, f"the {change} to begin")
            driver.kill()
            if change in ("unlink", "create", "rename"):
                cluster[2].kill()
            else:
                cluster[2].process.signal(signal.SIGCONT)
            cluster.start()
            client.wait()
        wait_for_view(cluster)
        python(cluster, names + outcome)
    cluster.run("rm -r /bb/*")
    assert_nothing_is_left(cluster)


def test_a_cut_that_a_crash_interrupts_is_made_though_nobody_uses_the_file_again(cluster):
    tree = make_trees(cluster)["t1"]
    python(cluster, f"write('{tree}/f', 1, 9 * MIB)")
    cluster[2].kill()
    python(cluster, f"os.truncate('{tree}/f', 4096)")
    cluster[1].kill()
    cluster.start()
    wait_until(lambda: sum(map(used_bytes, cluster)) == 4096, "the rest to be freed")
    python(cluster, f"check('{tree}/f', 1, 4096)")


def test_calls_take_effect_once_while_targets_are_killed_at_random(cluster, scratch):
    script = """
        number = 0
        while not os.path.exists(sys.argv[1] + "/stop"):
            a, b = f"/bb/a{number}", f"/bb/b{number}"
            os.mkdir(a)
            os.mkdir(b)
            write(f"{a}/f", number, 3 * MIB)
            assert fails(os.rmdir, a) == "ENOTEMPTY"
            os.rename(a, b)
            os.truncate(f"{b}/f", MIB + number)
            check(f"{b}/f", number, MIB + number)
            os.unlink(f"{b}/f")
            os.rmdir(b)
            assert os.listdir("/bb") == []
            number += 1
            print(number, flush=True)
    """
    with cluster.popen(program(script, scratch)) as client:
        for victim in random.sample(cluster.targets, 3):
            rounds = len(client.stdout)
            wait_until(lambda rounds=rounds: len(client.stdout) > rounds or client.returncode, "a round")
            victim.kill()
            cluster.start()
        (scratch / "stop").touch()
        client.wait()
    assert_nothing_is_left(cluster)
