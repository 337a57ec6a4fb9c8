"""What is particular to an I/O node. The differential test and the preload's suites run on one too."""

import contextlib
import errno
import fcntl
import os
import random
import socket
import struct
import sys
import textwrap

import pytest

from bbctl import rpc
from bbperf.process import run, wait_until
from bbperf.wire import MKDIR, STAT, Session

OPEN, CLOSE, TRUNCATE, SETLK, RESERVE = 3, 4, 17, 24, 29
CLAIM, READ_WRITE = 1, 3
CREATE_EXCLUSIVELY, RESENT, ESCAPED, BUSY = 15, 4, -1000, -1005
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root: it acts as several users")


def python(script, *words):
    return [
        sys.executable,
        "-S",
        "-u",
        "-c",
        "import fcntl, os, sys, time\n" + textwrap.dedent(script),
        *words,
    ]


def descriptors_on(io_node, backing):
    links = []
    for entry in os.scandir(f"/proc/{io_node.process.pid}/fd"):
        with contextlib.suppress(OSError):
            links.append(os.readlink(entry.path))
    return [link for link in links if link.startswith(f"{backing}/")]


@pytest.mark.parametrize(
    "order, size", [("arrival", 1 << 20), ("aggregate", 1 << 20), ("aggregate", 47008), ("shortest", 4096)]
)
def test_data_is_on_the_backing_file_system_in_every_order(make_io_node, backing, order, size):
    io_node = make_io_node("--forward-order", order, "--forward-direct", reactors=2)
    job = {
        "filename": "/bb/f",
        "bs": size,
        "size": min(256 * size, 16 << 20),
        "iodepth": 16,
        "verify": "crc32c",
    }
    io_node.fio({**job, "rw": "write"}, {**job, "rw": "randwrite", "filename": "/bb/g"})
    counted = io_node.rpc("bbtarget_get_forwarding")
    for kind in ("reads", "writes"):
        assert (counted[f"backing_{kind}"] < counted[kind]) == (order != "arrival")
    for name, rw in (("f", "write"), ("g", "randwrite")):
        direct = [f"--{key}={value}" for key, value in {**job, "filename": backing / name, "rw": rw}.items()]
        run([io_node.build.fio, "--name=check", "--verify_only", "--verify_state_save=0", *direct])


def test_what_is_changed_directly_is_seen_at_once(io_node, backing):
    data = random.randbytes(3_000_001)
    (backing / "d").mkdir()
    (backing / "d/f").write_bytes(data)
    io_node.run(["cmp", "/bb/d/f", backing / "d/f"])
    (backing / "d/f").rename(backing / "d/g")
    assert io_node.run("ls /bb/d; stat -c %i /bb/d/g").stdout == f"g\n{(backing / 'd/g').stat().st_ino}\n"


def test_no_path_leaves_the_backing_directory(io_node, backing):
    (backing.parent / "secret").write_text("x")
    (backing / "d").mkdir()
    (backing / "up").symlink_to("../secret")
    (backing / "d/top").symlink_to("..")
    (backing / "absolute").symlink_to(backing.parent)
    with Session(io_node) as session:
        for path, rest in {
            "../secret": "../secret",
            "/d/../../secret": "../secret",
            "up": "../secret",
            "d/top/d/top/../secret": "../secret",
            "absolute/secret": f"{backing.parent}/secret",
        }.items():
            for op, arg in ((STAT, ()), (OPEN, (7, 0o644))):
                reply = session.call(op, path.encode() + b"\0", arg=arg)
                assert (reply.status, reply.payload.decode()) == (ESCAPED, rest)
        assert session.call(MKDIR, b"d/top/../made\0").status == ESCAPED

        directory = struct.unpack_from("<3Q", session.call(OPEN, b"d\0", arg=(1,)).payload)
        (backing / "d").rename(backing.parent / "d")
        assert session.call(STAT, b"../secret\0", file=directory).status == -errno.ENOENT


def test_a_fifo_is_listed_and_never_opened(io_node, backing):
    os.mkfifo(backing / "fifo")
    assert io_node.run("stat -c %F /bb/fifo").stdout == "fifo\n"
    for script in ("cat /bb/fifo", "echo x >/bb/fifo"):
        assert "No such device or address" in io_node.run(script, check=False).refusal


@needs_root
def test_root_acts_as_each_user_and_anyone_else_only_for_itself(make_io_node, backing):
    (backing / "private").touch(0o600)
    as_root = make_io_node()
    assert "Permission denied" in as_root.run("cat /bb/private", user="nobody", check=False).refusal
    as_root.run("umask 0; echo x >/bb/made", user="nobody")
    assert ((backing / "made").owner(), (backing / "made").stat().st_mode & 0o777) == ("nobody", 0o666)

    as_user = make_io_node(user="nobody")
    assert as_user.run("cat /bb/made", user="nobody").stdout == "x\n"
    assert "Permission denied" in as_user.run("cat /bb/made", user="daemon", check=False).refusal


@needs_root
def test_a_users_old_handle_does_not_follow_anothers_behind_a_closed_directory(io_node, backing):
    """A move stands in for the file system giving a removed directory's inode number to a new one."""
    for name in ["d", "closed", *map(str, range(520))]:
        (backing / name).mkdir(0o700 if name == "closed" else 0o755)
    script = """
        import errno
        os.seteuid(65534)
        os.chdir("/bb/d")
        assert os.stat(".")
        if os.fork() == 0:
            for number in range(520):
                os.chdir(f"/bb/{number}")
            os.seteuid(0)
            os.rename("/bb/d", "/bb/closed/d")
            os.chdir("/bb/closed/d")
            os._exit(0)
        assert os.wait()[1] == 0
        try:
            os.stat(".")
        except OSError as error:
            print(errno.errorcode[error.errno])
    """
    assert io_node.run(python(script)).stdout == "ENOENT\n"


def test_a_resent_change_is_made_once(io_node, backing):
    with Session(io_node) as session:
        for flags in (0, RESENT):
            assert session.call(MKDIR, b"d\0", arg=(0, 0o755), token=1, flags=flags).status == 0
            opened = session.call(OPEN, b"f\0", arg=(CREATE_EXCLUSIVELY, 0o644), token=2, flags=flags)
            file = struct.unpack_from("<3Q", opened.payload)
            assert session.call(RESERVE, file=file, size=10, token=3, flags=flags).value == 0
        assert session.call(RESERVE, file=file, size=10, token=4).value == 10
        assert session.call(MKDIR, b"d\0", token=5).status == -errno.EEXIST
        assert session.call(CLOSE, file=file).status == 0
    assert (backing / "f").stat().st_size == 20
    wait_until(lambda: not descriptors_on(io_node, backing), "the file to be closed")


def test_a_resent_create_gets_its_own_file_even_if_that_cannot_be_opened_again(io_node, backing):
    with Session(io_node) as session:
        first = session.call(OPEN, b"f\0", arg=(CREATE_EXCLUSIVELY, 0o444), token=1)
        (backing / "f").rename(backing / "g")
        again = session.call(OPEN, b"f\0", arg=(CREATE_EXCLUSIVELY, 0o444), token=1, flags=RESENT)
        assert again.payload[:24] == first.payload[:24]
        assert session.call(RESERVE, file=struct.unpack_from("<3Q", again.payload), size=10).status == 0
    assert [(path.name, path.stat().st_size) for path in backing.iterdir()] == [("g", 10)]


def test_a_file_whose_lock_was_lost_cannot_be_truncated(io_node):
    with Session(io_node) as session:
        file = struct.unpack_from("<3Q", session.call(OPEN, b"f\0", arg=(CREATE_EXCLUSIVELY, 0o644)).payload)
        assert session.call(TRUNCATE, b"\0", file=file).status == 0
        assert session.call(SETLK, bytes(32), file=file, arg=(CLAIM,)).status == -errno.ENOLCK
        assert session.call(TRUNCATE, b"\0", file=file).status == -errno.EIO


def test_a_lock_is_not_refused_while_its_holder_on_this_node_may_just_have_ended(io_node):
    def locker(session, flags):
        file = struct.unpack_from("<3Q", session.call(OPEN, b"f\0", arg=(flags, 0o644)).payload)
        return lambda: session.call(SETLK, struct.pack("<3Qi2H", 0, 0, 0, 0, 0, 1), file=file).status

    # The listener's backlog is full, so the probe has no answer yet, as on a loaded node.
    listener = socket.create_server(("127.0.0.1", 0), backlog=0)
    with listener, socket.create_connection(listener.getsockname()), Session(io_node) as parent:
        with Session(io_node, key=7, listener_port=listener.getsockname()[1]) as child:
            assert locker(child, CREATE_EXCLUSIVELY)() == 0
            lock = locker(parent, READ_WRITE)
            assert lock() == -errno.EAGAIN
        wait_until(lambda: lock() == BUSY, "the parent to be told to ask again", timeout=5)
        listener.close()
        wait_until(lambda: lock() == 0, "the child's lock to go")


def test_a_summary_counts_every_io_node(build, make_io_node):
    addresses = ",".join(make_io_node().address for _ in range(2))
    script = "for n in 0 1; do BBIO_NODE=$n dd if=/dev/zero of=/bb/$n bs=1M count=1 status=none; done"
    assert (
        "wrote 2 MiB" in run([build.bbrun, "--summary", "--io-nodes", addresses, "sh", "-c", script]).stderr
    )


def test_appends_through_two_io_nodes_never_overlap(make_io_node, backing):
    script = """
        fd = os.open("/bb/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for index in range(40):
            os.write(fd, sys.argv[1].encode() * (700_000 if index % 10 == 0 else 1000))
    """
    io_nodes = [make_io_node(), make_io_node()]
    with contextlib.ExitStack() as stack:
        for writer in [stack.enter_context(io_nodes[n % 2].popen(python(script, n))) for n in range(4)]:
            writer.wait()
    log = (backing / "log").read_bytes()
    assert [log.count(b"%d" % n) for n in range(4)] == [len(log) // 4] * 4 == [4 * 700_000 + 36_000] * 4


def is_free(path, start, kind=fcntl.LOCK_EX):
    """Directly: one byte, or with no `start` the file's flock."""
    with open(path, "r+") as file:
        try:
            if start is None:
                fcntl.flock(file, kind | fcntl.LOCK_NB)
            else:
                fcntl.lockf(file, kind | fcntl.LOCK_NB, 1, start)
        except BlockingIOError:
            return False
    return True


def test_locks_hold_against_direct_access_until_the_last_holder_has_gone(io_node, backing):
    script = """
        fd = os.open("/bb/f", os.O_RDONLY)
        fcntl.lockf(fd, fcntl.LOCK_SH, 10, int(sys.argv[1]))
        fcntl.lockf(fd, fcntl.LOCK_UN, 1, int(sys.argv[1]) + 7)
        fcntl.flock(fd, fcntl.LOCK_SH)
        print("held")
        time.sleep(600)
    """
    path = backing / "f"
    path.touch()

    def held():
        return [start for start in range(20) if not is_free(path, start)]

    with io_node.popen(python(script, 0)) as first, io_node.popen(python(script, 5)) as second:
        wait_until(lambda: first.stdout and second.stdout, "the locks")
        assert held() == [*range(12), 13, 14]
        assert is_free(path, 0, fcntl.LOCK_SH) and not is_free(path, None)
        io_node.run(python('fcntl.lockf(os.open("/bb/f", os.O_WRONLY), fcntl.LOCK_EX, 1, 12)'))
        first.kill()
        wait_until(lambda: held() == [*range(5, 12), 13, 14], "the first one's locks to go")
        assert not is_free(path, None)
    wait_until(lambda: not held() and is_free(path, None), "the second one's locks to go")
    wait_until(lambda: not descriptors_on(io_node, backing), "the file to be closed")


def test_a_direct_lock_is_met_and_named(io_node, backing):
    script = """
        import struct
        fd = os.open("/bb/f", os.O_RDWR)
        found = fcntl.fcntl(fd, fcntl.F_GETLK, struct.pack("hhqqi", fcntl.F_RDLCK, 0, 0, 0, 0))
        print(*struct.unpack("hhqqi", found)[2:])
        fcntl.lockf(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    """
    with open(backing / "f", "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 3, 4)
        refused = io_node.run(python(script), check=False)
    assert refused.stdout == f"4 3 {os.getpid()}\n" and "BlockingIOError" in refused.refusal


def test_a_counter_under_a_lock_loses_nothing_across_two_io_nodes(make_io_node, backing):
    script = """
        fd = os.open("/bb/count", os.O_RDWR)
        for _ in range(40):
            fcntl.lockf(fd, fcntl.LOCK_EX)
            os.pwrite(fd, b"%d" % (int(os.pread(fd, 9, 0)) + 1), 0)
            fcntl.lockf(fd, fcntl.LOCK_UN)
    """
    (backing / "count").write_text("0")
    io_nodes = [make_io_node(), make_io_node()]
    with contextlib.ExitStack() as stack:
        for counter in [stack.enter_context(io_nodes[n % 2].popen(python(script))) for n in range(4)]:
            counter.wait()
    assert (backing / "count").read_text() == "160"


def test_working_directories_take_bounded_descriptors_and_old_ones_still_work(io_node, backing):
    script = """
        os.chdir("/bb/0")
        if os.fork() == 0:
            for index in range(1, 600):
                os.chdir(f"/bb/{index}")
            os._exit(0)
        assert os.wait()[1] == 0
        open("made", "w").close()
        print(os.getcwd())
    """
    for index in range(600):
        (backing / str(index)).mkdir()
    assert io_node.run(python(script)).stdout == "/bb/0\n" and (backing / "0/made").exists()
    wait_until(lambda: len(descriptors_on(io_node, backing)) == 512, "the oldest to be closed")


def test_after_a_restart_old_descriptors_are_stale_and_paths_work(io_node, backing, scratch):
    script = """
        fd = os.open("/bb/f", os.O_WRONLY | os.O_CREAT)
        os.write(fd, b"before")
        print("written")
        while not os.path.exists(sys.argv[1]):
            time.sleep(0.01)
        print(open("/bb/f").read())
        os.write(fd, b"after")
    """
    with io_node.popen(python(script, scratch / "restarted")) as program:
        wait_until(lambda: program.stdout, "the first write")
        io_node.restart()
        (scratch / "restarted").touch()
        program.wait(check=False)
    assert program.stdout == "written\nbefore\n" and "Stale file handle" in program.refusal


def test_each_compute_node_uses_one_io_node_and_neighbours_the_same(make_io_node):
    io_nodes = [make_io_node(), make_io_node()]
    own = os.uname().nodename

    def used(**settings):
        before = [each.rpc("bbtarget_get_forwarding")["writes"] for each in io_nodes]
        env = io_nodes[0].env(io_nodes=",".join(each.address for each in io_nodes), **settings)
        io_nodes[0].run("echo x >/bb/a; sh -c 'echo y >/bb/b'", env=env)
        return [
            each.rpc("bbtarget_get_forwarding")["writes"] - n
            for each, n in zip(io_nodes, before, strict=True)
        ]

    for place, expected in enumerate([[2, 0], [2, 0], [0, 2], [0, 2]]):
        hosts = [f"{own}x", f"x{own}", own[:-1] + "_"]
        hosts.insert(place, f"{own.partition('.')[0]}.example")
        assert used(compute_nodes=",".join(hosts)) == expected
    assert sorted(used()) == [0, 2]
    assert [used(node=number) for number in (0, 3)] == [[2, 0], [0, 2]]


def test_settings_change_live_and_are_saved(make_io_node, scratch):
    first = make_io_node("--forward-dispatchers", 3)
    first.bbctl("forwarding", "--order", "shortest", "--window-us", 0, "--direct", "on")
    assert "0 of 3" in first.bbctl("forwarding").stdout
    with pytest.raises(rpc.RpcError, match="dispatchers"):
        first.rpc("bbtarget_set_forwarding", order="arrival", dispatchers=0)
    second = make_io_node("--json", first.save_config(scratch / "config.json"))
    settings = {"order": "shortest", "dispatchers": 3, "window_us": 0, "direct": True}
    assert second.rpc("bbtarget_get_forwarding").items() >= settings.items()


@pytest.mark.parametrize(
    "options, complaint",
    [
        (["--forward-order", "sjf"], '"sjf" is not arrival, aggregate or shortest'),
        (["--device", "ram:64M", "--forward-direct"], "need --backing and no device"),
        (["--format"], "need --device"),
    ],
)
def test_a_wrong_option_is_named(make_io_node, options, complaint):
    assert complaint in make_io_node(*options, start=False).spawn().wait(check=False).refusal


def test_no_command_of_the_operator_crashes_on_the_missing_store(io_node):
    assert "no store" in io_node.bbctl("call", "bbtarget_get_quotas", check=False).refusal
    for method in io_node.rpc("rpc_get_methods"):
        if method.startswith(("bbtarget_", "fairshare_")):
            with contextlib.suppress(rpc.RpcError):
                io_node.rpc(method)
    assert io_node.address in io_node.bbctl("status").stdout
    with pytest.raises(rpc.RpcError, match="no store"):
        io_node.rpc("bdev_bbfs_create", name="a", path="/a", job="a", size_bytes=1 << 20)
    io_node.run("echo x >/bb/x")
    assert "no store" in io_node.bbctl("purge", "--older-than", "1s", check=False).refusal
