"""A cache's stored record that cannot be understood is never taken for one that is absent."""

import runpy
from pathlib import Path

from caches import contents, directory_on, status

records = runpy.run_path(str(Path(__file__).parents[1] / "spread/records.py"))
Store, ROOT = records["Store"], records["ROOT"]

NODE_DAMAGE = [
    lambda old: old + bytes(8),
    lambda old: old + bytes(4000),
    lambda old: old[:-1],
    lambda old: old[:20],
    lambda old: bytes(len(old)),
    lambda old: old[:15] + b"\x80" + old[16:],  # a flag
    lambda old: old[:32] + b"\xff" * 8 + old[40:],  # the directory that it lies in
]
DAMAGE = {
    "cache": [lambda old: old + bytes(8), lambda old: old[:100], lambda old: b"\7" + old[1:]],
    "cache.options": [lambda old: old + b"\0", lambda old: old[:2], lambda old: b"\2" + old[1:]],
    "cache.node": NODE_DAMAGE,
    "cache.gone.0": NODE_DAMAGE[:3],
}


def test_a_target_does_not_start_on_a_record_of_a_cache_that_it_cannot_read(on_file, pfs):
    run = pfs / "run"
    run.mkdir()
    for name in ("unfetched", "removed"):
        (run / name).write_text("old")
    target = on_file("--backing", pfs)
    target.bbstage("cache", run, "/bb/c")
    target.run("ls /bb/c")
    (run / "removed").write_text("theirs")
    target.run("rm /bb/c/removed")
    assert target.bbstage("drain", "/bb/c", check=False).returncode == 1
    target.stop()

    store = Store(target)
    top = store.inode("c")
    unfetched = dict(store.entries.values())["unfetched"]
    for name, changes in DAMAGE.items():
        ino, path = (unfetched, "/c/unfetched") if name == "cache.node" else (top, "/c")
        for number, change in enumerate(changes):
            Store(target).set(ino, name, change(store.get(ino, name)))
            refused = target.spawn().wait(10, check=False)
            assert refused.returncode == 1, (name, number)
            assert f'{path}: its record "{name}"' in refused.stderr
            assert "run the version that wrote it" in refused.stderr
        Store(target).set(ino, name, store.get(ino, name))

    assert contents(run) == {"unfetched": b"old", "removed": b"theirs"}
    target.start()
    assert target.run("cat /bb/c/unfetched").stdout == "old"
    assert target.bbstage("drain", "/bb/c", check=False).returncode == 1 and status(target)["conflicts"] == 1


def test_an_absent_targets_list_of_caches_that_cannot_be_read_refuses_a_writable_cache(
    make_cluster, pfs, scratch
):
    cluster = make_cluster(2, "--backing", pfs, "--size", "32M", devices=lambda name: [scratch / name])
    first, second = directory_on(cluster, "t0"), directory_on(cluster, "t1")
    cluster[0].bbstage("cache", pfs, second)
    for target in (cluster[1], cluster[0]):
        target.stop()
    store = Store(cluster[0])
    (name,) = (name.removeprefix("private.") for _, name in store.attributes if ".cache.peer." in name)
    store.set(ROOT, name, b"\x7f" + store.get(ROOT, name)[1:])
    cluster[0].start()
    assert "on t1, which is down" in cluster[0].bbstage("cache", pfs, first, check=False).refusal
    cluster[0].bbstage("cache", "--read-only", pfs, first)
