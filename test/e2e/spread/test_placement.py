"""Where stripes go, and what they count against."""

import pytest
from spreading import MIB, assert_nothing_is_left, layout, make_trees, member, python, used_bytes, zones

from bbctl.rpc import RpcError
from bbperf.process import wait_until


def test_the_later_part_of_a_file_avoids_a_straggler_and_returns_when_it_recovers(make_cluster):
    cluster = make_cluster(3, "--device-speed", "60MiB/s")

    def load():
        cluster.fio(
            {"filename": "/bb/load", "rw": "write", "bs": "1m", "size": "6m", "iodepth": 6},
            env=cluster.env(stripe_count=3),
        )

    def share_of_next_zone():
        load()
        end = max((int(line[2]) for line in layout(cluster, "/bb/f") if line[0] == "zone"), default=2 * MIB)
        python(cluster, f"os.pwrite(os.open('/bb/f', os.O_WRONLY), b'x', {end})", stripe_count="")
        last = zones(cluster, "/bb/f")[-1]
        return last.get("t1", 0) / sum(last.values())

    cluster.run("touch /bb/f")
    wait_until(lambda: share_of_next_zone() > 0.22, "t1 to be used")
    cluster[1].rpc("bbtarget_set_device_speed", speed="6MiB/s")
    wait_until(lambda: share_of_next_zone() < 0.12, "t1 to be avoided")
    cluster[1].rpc("bbtarget_set_device_speed", speed="60MiB/s")
    wait_until(lambda: share_of_next_zone() > 0.22, "t1 to be used again")


def test_a_file_fills_unequal_targets_and_all_the_space_returns_each_time(make_cluster):
    cluster = make_cluster(2, devices=lambda name: ["ram:32M" if name == "t0" else "ram:128M"])
    total = sum(each.status()["total_bytes"] for each in cluster)
    for _ in range(3):
        written = python(
            cluster,
            """
            used = lambda: ((space := os.statvfs("/bb")).f_blocks - space.f_bfree) * 4096
            fd, size = os.open("/bb/f", os.O_WRONLY | os.O_CREAT), 0
            while not (error := fails(os.write, fd, b"x" * (MIB - size % MIB))):
                size = os.lseek(fd, 0, os.SEEK_CUR)
                while size % (32 * MIB) == 0 and used() < size:
                    time.sleep(0.01)
            assert error == "ENOSPC"
            os.unlink("/bb/f")
            print(size)
            """,
            stripe_count="",
        )
        assert int(written) > 0.7 * total
        assert_nothing_is_left(cluster)
        wait_until(
            lambda: python(cluster, "print(os.statvfs('/bb').f_bfree * 4096)") == f"{total}\n", "statfs"
        )


def test_a_write_that_runs_out_of_space_leaves_nothing_beyond_its_count(make_cluster):
    cluster = make_cluster(2, devices=lambda name: ["ram:16M" if name == "t0" else "ram:64M"])
    script = """
        fd = os.open("/bb/f", os.O_RDWR | os.O_CREAT)
        count = os.pwrite(fd, pattern(1, 0, 32 * MIB), 0)
        assert 0 < count == os.fstat(fd).st_size < 32 * MIB
        os.ftruncate(fd, 32 * MIB)
        assert os.pread(fd, 32 * MIB, 0) == pattern(1, 0, count) + bytes(32 * MIB - count)
        print(count)
    """
    count = int(python(cluster, script))
    wait_until(lambda: sum(map(used_bytes, cluster)) == count, "the rest to be freed")


def test_the_sizes_and_contents_of_striped_files_are_exact(make_cluster):
    cluster = make_cluster(2)
    trees = make_trees(cluster)
    for tree in trees.values():
        script = f"""
            path = "{tree}/f"
            write(path, 1, 1000)
            fd = os.open(path, os.O_RDWR)
            os.pwrite(fd, pattern(1, 0, 10), 0)
            check(path, 1, 1000)
            for cut in (0, 70_001, 3 * MIB + 5):
                os.pwrite(fd, pattern(2, 0, 5 * MIB), 0)
                os.ftruncate(fd, cut)
                os.ftruncate(fd, 5 * MIB)
                assert os.pread(fd, 6 * MIB, 0) == pattern(2, 0, cut) + bytes(5 * MIB - cut)
                assert os.fstat(fd).st_blocks * 512 == -(-cut // 4096) * 4096
            os.close(fd)
            for seed in range(50):
                os.unlink(path)
                fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
                os.pwrite(fd, pattern(seed, 0, 4096), 200_000)
                assert os.pread(fd, MIB, 0) == bytes(200_000) + pattern(seed, 0, 4096)
                os.close(fd)
            os.unlink(path)
            os.rmdir("{tree}")
        """
        python(cluster, script, stripe_size="64K")
    assert_nothing_is_left(cluster)


def test_what_a_late_write_leaves_behind_a_truncation_is_never_read_and_is_freed(make_cluster):
    cluster = make_cluster(2)
    script = """
        import subprocess
        fd = os.open("/bb/f", os.O_RDWR | os.O_CREAT)
        os.pwrite(fd, pattern(1, 0, 4 * MIB), 0)
        for seed in range(2, 6):
            subprocess.run(["truncate", "-s0", "/bb/f"], check=True)
            os.pwrite(fd, pattern(seed, 0, MIB), seed * MIB)
            assert os.pread(fd, 9 * MIB, 0) == bytes(seed * MIB) + pattern(seed, 0, MIB)
    """
    python(cluster, script)
    wait_until(lambda: sum(map(used_bytes, cluster)) == MIB, "only the last write to be left")


@pytest.mark.parametrize("whose", ["directory", "uid"])
def test_a_quota_counts_striped_data(make_cluster, ordinary_user, whose):
    cluster = make_cluster(2)
    tree = make_trees(cluster)["t1"]
    uid = int(python(cluster, "print(os.getuid())", user=ordinary_user))
    owner = {"directory": tree.removeprefix("/bb")} if whose == "directory" else {"uid": uid}
    cluster[1].rpc("bbtarget_set_quota", **owner, limit_bytes=10 * MIB)
    script = f"""
        fd = os.open("{tree}/f", os.O_RDWR | os.O_CREAT)
        os.pwrite(fd, pattern(1, 0, 8 * MIB), 0)
        for _ in range(3):
            assert fails(os.pwrite, fd, bytes(4 * MIB), 8 * MIB) == "EDQUOT"
        assert os.fstat(fd).st_size == 8 * MIB
        os.pwrite(fd, pattern(1, 8 * MIB, 2 * MIB), 8 * MIB)
        assert fails(os.pwrite, fd, b"x", 10 * MIB) == "EDQUOT"
        os.pwrite(fd, pattern(2, 0, 10 * MIB), 0)
        check("{tree}/f", 2, 10 * MIB)
        os.ftruncate(fd, 3 * MIB)
        write("{tree}/g", 3, 7 * MIB)
    """
    python(cluster, script, user=ordinary_user)
    assert all(used_bytes(each) > 0 for each in cluster)
    wait_until(lambda: sum(map(used_bytes, cluster)) == 10 * MIB, "what was refused to be freed")
    quotas = cluster[1].rpc("bbtarget_get_quotas")
    assert [each["used_bytes"] for each in quotas if each["limit_bytes"]] == [10 * MIB]


def test_a_bdev_is_a_file_that_stays_whole_at_its_home(make_cluster):
    cluster = make_cluster(2)
    tree = make_trees(cluster)["t1"]
    path = tree.removeprefix("/bb") + "/disk"
    with pytest.raises(RpcError, match="is on t1; ask that target"):
        cluster[0].rpc("bdev_bbfs_create", name="d", path=path, size_bytes=8 * MIB, job="j")
    with pytest.raises(RpcError, match="ask t0, which has the root"):
        cluster[1].rpc("bdev_bbfs_create", name="d", path="/disk", size_bytes=8 * MIB, job="j")
    cluster[1].rpc("bdev_bbfs_create", name="d", path=path, size_bytes=8 * MIB, job="j")
    python(cluster, f"os.pwrite(os.open('{tree}/disk', os.O_WRONLY), pattern(1, 0, 8 * MIB), 0)")
    assert (used_bytes(cluster[0]), used_bytes(cluster[1])) == (0, 8 * MIB)
    assert layout(cluster, f"{tree}/disk") == [["home", "t1"]]
    with pytest.raises(RpcError, match="delete those first"):
        cluster[1].rpc("bbtarget_drain", action="start")
    python(cluster, f"write('{tree}/striped', 1, 4 * MIB)")
    with pytest.raises(RpcError, match="is striped"):
        cluster[1].rpc("bdev_bbfs_create", name="e", path=path.replace("disk", "striped"), job="j")
    assert member(cluster, "t1")["state"] == "active"
