"""A stored record that cannot be understood gives EIO, and nothing is freed on its account."""

import os

import pytest
from records import ROOT, Store
from spreading import (
    MIB,
    assert_nothing_is_left,
    durable,
    make_trees,
    python,
    used_bytes,
    wait_for_view,
)

from bbperf.process import wait_until

# By the name of the file that gets it: a record, and what becomes of its bytes.
DAMAGE = {
    "longer": ("layout", lambda old: old + bytes(8)),
    "shorter": ("layout", lambda old: old[:-8]),
    "missing": ("layout", lambda old: None),
    "zeroed": ("layout", lambda old: bytes(len(old))),
    "flagged": ("layout", lambda old: old[:-1] + b"\1"),
    "zone-longer": ("layout.0", lambda old: old + bytes(8)),
    "zone-missing": ("layout.0", lambda old: None),
    "zone-flagged": ("layout.0", lambda old: old[:15] + b"\1" + old[16:]),
}


@pytest.fixture
def cluster(make_cluster, scratch):
    options, how = durable(scratch, "64M")
    cluster = make_cluster(3, *options, **how)
    wait_for_view(cluster)
    return cluster


def fill(cluster, names):
    """Their home is t0, and t1 has a MiB of each."""
    python(cluster, f"for name in {list(names)}: write('/bb/' + name, 1, MIB)", targets="t1")


def stopped_store(target):
    target.stop()
    return Store(target)


def damage(cluster, names):
    """Returns what undoes it."""
    store = stopped_store(cluster[0])
    originals = []
    for name in names:
        ino, (key, change) = store.inode(name), DAMAGE[name]
        originals.append((ino, key, store.get(ino, key)))
        store.set(ino, key, change(store.get(ino, key)))
    return originals


def restore(cluster, originals):
    store = stopped_store(cluster[0])
    for original in originals:
        store.set(*original)
    cluster.start()


def remove_canary(cluster):
    """Only a sweep can free it, and that sweep asks about all the other objects too."""
    cluster[1].stop()
    cluster.run("rm /bb/canary")


def await_sweep(cluster, kept_bytes):
    cluster.start()
    wait_until(lambda: used_bytes(cluster[1]) <= kept_bytes, "t1 to sweep")
    assert used_bytes(cluster[1]) == kept_bytes


def test_a_file_whose_layout_cannot_be_read_gives_eio_and_keeps_its_data(cluster):
    fill(cluster, [*DAMAGE, "canary"])
    remove_canary(cluster)
    originals = damage(cluster, DAMAGE)
    await_sweep(cluster, len(DAMAGE) * MIB)
    script = f"""
        for name in {list(DAMAGE)}:
            fd = os.open("/bb/" + name, os.O_RDWR)
            for call, *arguments in (
                (os.pread, 10, 0),
                (os.pread, MIB, 0),
                (os.pwrite, b"x", 0),
                (os.pwrite, bytes(MIB), 0),
                (os.lseek, 0, os.SEEK_DATA),
                (os.ftruncate, 5000),
                (os.getxattr, "bbtarget.layout"),
            ):
                assert fails(call, fd, *arguments) == "EIO", (name, call)
            assert os.fstat(fd).st_size == MIB
    """
    python(cluster, script)
    for name in DAMAGE:
        assert f"bbtarget: /{name}: " in cluster[0].log
    refused = cluster.bbctl("create-bdev", "disk", "--path", "/longer", check=False)
    assert "Input/output error" in refused.refusal
    restore(cluster, originals)
    python(cluster, f"for name in {list(DAMAGE)}: check('/bb/' + name, 1, MIB)")


@pytest.mark.parametrize("name", ["longer", "missing", "zone-missing"])
def test_removing_such_a_file_frees_its_space(cluster, name):
    fill(cluster, [name, "canary"])
    remove_canary(cluster)
    damage(cluster, [name])
    await_sweep(cluster, MIB)
    cluster.run(f"rm /bb/{name}")
    assert_nothing_is_left(cluster)


def test_a_zone_that_cannot_be_read_costs_no_other_and_can_be_cut_off(cluster):
    python(
        cluster, "write('/bb/f', 1, 3 * MIB); write('/bb/canary', 1, MIB)", targets="t1", stripe_size="64K"
    )
    remove_canary(cluster)
    store = stopped_store(cluster[0])
    store.set(store.inode("f"), "layout.1", None)
    await_sweep(cluster, 3 * MIB)
    script = """
        fd = os.open("/bb/f", os.O_RDWR)
        assert os.pread(fd, 2 * MIB, 0) == pattern(1, 0, 2 * MIB) and fails(os.pread, fd, 1, 2 * MIB) == "EIO"
        os.ftruncate(fd, 2 * MIB)
    """
    python(cluster, script)
    wait_until(lambda: used_bytes(cluster[1]) == 2 * MIB, "the zone to be freed")
    python(cluster, "check('/bb/f', 1, 2 * MIB)")


@pytest.mark.parametrize("name", ["longer", "zone-missing"])
def test_no_target_leaves_while_it_may_hold_such_a_file(cluster, name):
    fill(cluster, [name])
    originals = damage(cluster, [name])
    cluster.start()
    cluster.bbctl("drain", "t1", "--no-wait")
    wait_until(
        lambda: f"cannot move /{name}" in cluster[0].rpc("bbtarget_get_drain")["note"], "t0 to say why"
    )
    wait_until(lambda: "waiting for t0" in cluster[1].rpc("bbtarget_get_drain")["note"], "t1 to wait")
    restore(cluster, originals)
    cluster.bbctl("drain", "t1")
    cluster[1].stop()
    python(cluster, f"check('/bb/{name}', 1, MIB)")


def test_a_file_whose_list_of_targets_cannot_be_read_is_not_spread_over_others(cluster):
    fill(cluster, ["f"])
    store = stopped_store(cluster[0])
    store.set(store.inode("f"), "layout.targets", b"t1")
    cluster.start()
    script = """
        assert fails(os.pwrite, os.open("/bb/f", os.O_WRONLY), b"x", 32 * MIB) == "EIO"
        check("/bb/f", 1, MIB)
    """
    python(cluster, script)
    assert '/f: its record "layout.targets"' in cluster[0].log


def test_an_object_with_an_unknown_name_is_kept_and_named(cluster):
    fill(cluster, ["f", "canary"])
    remove_canary(cluster)
    store = Store(cluster[1])
    ((cookie, name, ino),) = store.objects(stopped_store(cluster[0]).inode("f"))
    store.rename_object(cookie, f"{name}-2", ino)
    await_sweep(cluster, MIB)
    assert f"{name}-2: it holds stripes under a name" in cluster[1].log


def test_an_object_whose_latest_cut_is_not_known_is_not_cut_again(cluster):
    fill(cluster, ["f"])
    cluster.run(f"truncate -s {MIB // 2} /bb/f")
    wait_until(lambda: used_bytes(cluster[1]) == MIB // 2, "the first cut")
    store = stopped_store(cluster[1])
    ((*_, ino),) = store.objects(stopped_store(cluster[0]).inode("f"))
    store.set(ino, "object.cut", bytes(16))
    cluster.start()
    cluster.run("truncate -s 5000 /bb/f")
    wait_until(lambda: "/f: a target cannot truncate" in cluster[0].log, "t0 to say why")
    assert 'its record "object.cut"' in cluster[1].log and used_bytes(cluster[1]) == MIB // 2
    python(cluster, "check('/bb/f', 1, 5000)")
    cluster.run("rm /bb/f")
    assert_nothing_is_left(cluster)


def test_a_stub_that_cannot_be_read_gives_eio_until_its_home_mends_it(cluster, ordinary_user):
    trees = make_trees(cluster)
    python(cluster, f"write('{trees['t1']}/f', 1, MIB); write('{trees['t2']}/f', 2, MIB)")
    cluster[1].stop()
    store = stopped_store(cluster[0])
    for home in ("t1", "t2"):
        ino = store.inode(trees[home].removeprefix("/bb/"))
        store.set(ino, "tree", store.get(ino, "tree") + bytes(8))
    cluster[0].start()
    wait_until(lambda: cluster.run(f"ls {trees['t2']}", check=False).stdout == "f\n", "t2 to mend its stub")
    script = f"""
        tree = "{trees["t1"]}"
        assert fails(os.listdir, tree) == fails(os.mkdir, tree + "/d") == "EIO"
        assert fails(os.rename, "{trees["t0"]}", tree) == "EIO"
        assert os.getuid() == 0 or fails(os.rmdir, tree) == "EIO"
    """
    python(cluster, script, user=ordinary_user)
    assert f'{trees["t1"].removeprefix("/bb")}: its record "tree"' in cluster[0].log
    if os.geteuid() == 0:
        python(cluster, f"os.rmdir('{trees['t1']}')")
    cluster.start()
    wait_until(lambda: cluster.run(f"ls {trees['t1']}", check=False).stdout == "f\n", "t1's tree to be back")
    python(cluster, f"check('{trees['t1']}/f', 1, MIB); check('{trees['t2']}/f', 2, MIB)")


def test_a_target_does_not_start_on_a_record_of_its_cluster_that_it_cannot_read(cluster):
    fill(cluster, ["f"])
    store = stopped_store(cluster[0])
    identity = store.get(ROOT, "cluster.identity")
    for name, value, original in (
        ("cluster.identity", identity + bytes(8), identity),
        ("spread.offer", b"\1" * 12, None),
        ("spread.arrival", b"\1" * 12, None),
        ("spread.arrival", b"\1" * 16, None),
        ("spread.intent.3", b"\1" * 600, None),
        ("spread.intent.3", b"\77" + bytes(535), None),
    ):
        Store(cluster[0]).set(ROOT, name, value)
        refused = cluster[0].spawn().wait(30, check=False)
        assert refused.returncode == 1, name
        assert f'its record "{name}"' in refused.stderr and "run the version that wrote it" in refused.stderr
        Store(cluster[0]).set(ROOT, name, original)
    python(cluster.start(), "check('/bb/f', 1, MIB)")
