"""bbmount. Two mounts of one target stand for two nodes."""

import contextlib
import errno
import fcntl
import mmap
import os
import shutil
import signal
import socket
import struct
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bbperf.fio import Fio
from bbperf.process import Process, run, wait_until

pytestmark = pytest.mark.also_on("three targets")


# Root runs a command as nobody with these words, in an empty directory. Without udev, /dev/fuse is root's
# alone, so the command's own mount namespace gets the usual one.
USUAL_FUSE = (
    "mkdir dev; mount -t tmpfs none dev; mknod -m 666 dev/fuse c 10 229; mount --bind dev/fuse /dev/fuse"
)
AS_NOBODY = ["unshare", "--mount", "sh", "-ec", f'{USUAL_FUSE}; exec "$@"', "sh"]
AS_NOBODY += ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]


def is_mounted(directory):
    return f" {directory} " in Path("/proc/self/mountinfo").read_text()


@pytest.fixture(scope="module")
def fuse():
    """Asks the system, not bbmount, so that a broken bbmount fails and is not skipped."""
    try:
        device = os.open("/dev/fuse", os.O_RDWR)
    except OSError as error:
        pytest.skip(f"needs FUSE: {error}")
    os.close(device)
    if os.geteuid() == 0 and run(["unshare", "--mount", "true"], check=False).returncode != 0:
        pytest.skip("needs FUSE: this root may not mount")
    if os.geteuid() != 0 and not os.stat(shutil.which("fusermount3") or "/").st_mode & 0o4000:
        pytest.skip("needs FUSE: there is no set-uid fusermount3")


@contextlib.contextmanager
def mount_point():
    directory = Path(tempfile.mkdtemp(prefix="bb-mount-")).resolve()
    try:
        yield directory
    finally:
        if is_mounted(directory):
            run(["fusermount3", "-u", "-z", directory])
        directory.rmdir()


@contextlib.contextmanager
def mounted(target, *options):
    with mount_point() as directory:
        command = [target.build.bbmount, "--foreground", "--servers", target.address, *options, directory]
        with Process(command) as process:
            wait_until(lambda: is_mounted(directory) or process.returncode is not None, "the mount")
            if process.returncode is not None:
                raise process.failure("did not mount")
            yield directory, process
            if process.returncode is None:
                process.signal(signal.SIGTERM)
                process.wait()


@pytest.fixture(scope="module")
def mounts(fuse, shared_target):
    with mounted(shared_target) as (first, _), mounted(shared_target) as (second, _):
        yield first, second


@pytest.fixture
def nodes(mounts):
    """One new directory, as each mount shows it."""
    here = Path(tempfile.mkdtemp(dir=mounts[0]))
    return here, mounts[1] / here.name


def record(kind, start=0, length=0):
    return struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)


def can_lock(path, how):
    with open(path, "r+") as file:
        try:
            how(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        how(file, fcntl.LOCK_UN)
    return True


def test_a_static_program_runs_from_the_mount_and_uses_it(nodes, build):
    here, there = nodes
    data = os.urandom(3_000_001)
    (here / "in").write_bytes(data)
    shutil.copy(build.root / "test/posix/static_copy", here / "copy")
    run([there / "copy", there / "in", there / "out"])
    assert (here / "out").read_bytes() == data
    (here / "copy").chmod(0o644)
    with pytest.raises(PermissionError):
        os.posix_spawn(there / "copy", ["copy"], {})


def test_a_go_program_runs_from_the_mount_and_copies_a_tree_on_it(nodes, build):
    here, there = nodes
    original = "/usr/include/linux/netfilter"
    shutil.copy(build.root / "test/posix/go_copy", here / "copy")
    run([here / "copy", original, here / "first"])
    run([there / "copy", there / "first", there / "second"])
    run(["diff", "-r", original, here / "second"])


def test_a_program_finds_on_the_mount_the_libraries_that_it_is_linked_to(nodes):
    here, there = nodes
    run(["cc", "-xc", "-shared", "-o", here / "libseven.so", "-"], input="int seven(void) { return 7; }")
    linking = ["-o", here / "main", f"-L{here}", "-lseven", "-Wl,-rpath,$ORIGIN"]
    run(["cc", "-xc", "-", *linking], input="int seven(void); int main(void) { return seven(); }")
    assert run([there / "main"], check=False).returncode == 7


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root: otherwise every test is an ordinary user's")
def test_an_ordinary_user_mounts_and_unmounts_through_fusermount3(fuse, shared_target, scratch):
    as_user = f"""
        mkdir bb; {shared_target.build.bbmount} $PWD/bb
        trap 'fusermount3 -u -z bb' ERR
        echo hello >bb/by-user; stat -c %U bb/by-user
        fusermount3 -u bb; ls bb
    """
    shown = run([*AS_NOBODY, "bash", "-ec", as_user], env=shared_target.env(), cwd=scratch)
    assert shown.stdout == "nobody\n"
    assert shared_target.run(["cat", "/bb/by-user"]).stdout == "hello\n"


def test_libaio_verifies_its_data(nodes, build):
    job = {"ioengine": "libaio", "direct": 1, "iodepth": 16, "rw": "randwrite", "bsrange": "4k-256k"}
    job |= {"filename": nodes[0] / "aio", "size": "16m", "verify": "crc32c"}
    with Fio(build, [job]) as fio:
        assert fio.wait().jobs[0].read.bytes == 16 << 20


def test_random_calls_are_as_in_a_local_directory(fuse, shared_target, scratch):
    """Root would be refused nothing, so an ordinary user mounts, in a user namespace that changes its ids."""
    as_user, without_powers = [], ""
    if os.geteuid() == 0:
        as_user = ["unshare", "--map-user=61001", "--map-group=61001", "--keep-caps", "--mount"]
        without_powers = "setpriv --inh-caps=-all --ambient-caps=-all"
        if run([*as_user, "true"], user="nobody", check=False).returncode != 0:
            pytest.skip("needs namespaces: a user can make no user namespace here")
        as_user = [*AS_NOBODY, *as_user]
    # The kernel holds nothing for O_PATH, checks types before permissions, and sends the last close late.
    left_out = "--without tmpfile --without o-path --without refusals --without locks"
    root = shared_target.build.root
    with mount_point() as directory:
        directory.chmod(0o777)
        script = f"""
            {root}/bin/bbrun mkdir /bb/random
            {root}/bin/bbmount {directory}
            trap 'fusermount3 -u -z {directory} || umount -l {directory}' EXIT
            {without_powers} {root}/test/posix/differential --seeds 8 {left_out} {scratch} {directory}/random
        """
        run([*as_user, "sh", "-e", "-c", script], env=shared_target.env(), cwd=scratch)


def test_nothing_stale_is_kept(nodes):
    here, there = nodes
    assert not (there / "f").exists()
    (here / "f").write_text("old")
    with open(there / "f", "rb", buffering=0) as reader:
        assert reader.read() == b"old"
        times = (here / "f").stat()
        (here / "f").write_text("new")
        os.utime(here / "f", ns=(times.st_atime_ns, times.st_mtime_ns))
        assert os.pread(reader.fileno(), 9, 0) == b"new"
        (here / "f").write_text("longer")
        assert os.pread(reader.fileno(), 9, 0) == b"longer"
        assert reader.seek(0, os.SEEK_END) == 6
        (here / "f").unlink()
        assert os.listdir(there) == []
        assert os.fstat(reader.fileno()).st_nlink == 0
        assert os.pread(reader.fileno(), 9, 0) == b"longer"


def test_links_attributes_and_holes_are_the_targets(nodes):
    here, there = nodes
    with open(here / "f", "wb", buffering=0) as file:
        os.pwrite(file.fileno(), b"x", 5 << 30)
        assert os.lseek(file.fileno(), 0, os.SEEK_DATA) == 5 << 30
    (here / "soft").symlink_to("f")
    (here / "hard").hardlink_to(here / "f")
    os.setxattr(here / "soft", "user.colour", b"red")
    os.chmod(here / "f", 0o640)
    os.utime(here / "f", ns=(1, 2))
    (here / "hard").rename(here / "moved")
    found = (there / "moved").stat()
    assert (found.st_nlink, found.st_mode, found.st_size) == (2, 0o100640, (5 << 30) + 1)
    assert (found.st_atime_ns, found.st_mtime_ns) == (1, 2)
    assert os.readlink(there / "soft") == "f"
    assert os.listxattr(there / "f") == ["user.colour"]
    assert os.getxattr(there / "f", "user.colour") == b"red"
    os.removexattr(there / "f", "user.colour")
    assert os.listxattr(here / "f") == []
    assert 0 < shutil.disk_usage(here).total <= 1 << 30
    with pytest.raises(PermissionError):
        os.mkfifo(here / "fifo")


def test_a_long_directory_lists_each_name_once(nodes):
    names = sorted(f"{i}-{'n' * (i % 200)}" for i in range(700))
    for name in names:
        os.mknod(nodes[0] / name)
    assert sorted(os.listdir(nodes[1])) == names


def test_appends_from_two_nodes_stay_whole(nodes):
    def append(writer):
        with open(nodes[writer % 2] / "log", "ab", buffering=0) as log:
            for _ in range(100):
                log.write(b"%d" % writer * 3000 + b"\n")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4)))
    lines = (nodes[0] / "log").read_bytes().splitlines()
    assert sorted(lines) == [b"%d" % writer * 3000 for writer in range(4) for _ in range(100)]


@pytest.mark.parametrize("how", ["flock", "lockf"])
def test_a_lock_holds_on_other_nodes_and_ends_with_its_holder(nodes, how):
    here, there = nodes
    hold = f"import fcntl, time; f = open('{here}/f', 'w'); fcntl.{how}(f, fcntl.LOCK_EX); print(flush=True)"
    with Process([sys.executable, "-c", f"{hold}; time.sleep(120)"]) as holder:
        wait_until(lambda: holder.stdout, "the lock")
        assert not can_lock(here / "f", getattr(fcntl, how))
        assert not can_lock(there / "f", getattr(fcntl, how))
    wait_until(lambda: can_lock(there / "f", getattr(fcntl, how)), "the lock to end")


def test_a_close_ends_a_process_lock_but_only_the_last_ends_an_open_files(nodes):
    here, there = nodes
    with open(here / "f", "w") as file, open(there / "f", "w") as other:
        fcntl.fcntl(file, fcntl.F_SETLK, record(fcntl.F_WRLCK, 0, 5))
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, record(fcntl.F_WRLCK, 10, 5))

        def first_conflict():
            return struct.unpack("hhqqi4x", fcntl.fcntl(other, fcntl.F_GETLK, record(fcntl.F_WRLCK)))

        assert first_conflict() == (fcntl.F_WRLCK, 0, 0, 5, os.getpid())
        open(here / "f").close()
        assert first_conflict()[:4] == (fcntl.F_WRLCK, 0, 10, 5)
        file.close()
        wait_until(lambda: first_conflict()[0] == fcntl.F_UNLCK, "the lock to end")


def test_more_waiters_than_threads_all_get_their_turn(nodes):
    here, _ = nodes
    waiters = 100
    all_open = threading.Barrier(waiters + 1)
    (here / "count").write_text("0")

    def count():
        with open(here / "count", "r+b", buffering=0) as file:
            all_open.wait(60)
            fcntl.flock(file, fcntl.LOCK_EX)
            os.pwrite(file.fileno(), b"%d" % (int(file.read()) + 1), 0)
            fcntl.flock(file, fcntl.LOCK_UN)

    with ThreadPoolExecutor(waiters) as pool, open(here / "count") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        counts = [pool.submit(count) for _ in range(waiters)]
        all_open.wait(60)
        time.sleep(0.2)
        assert holder.read() == "0"
    for each in counts:
        each.result()
    assert (here / "count").read_text() == str(waiters)


def test_a_signal_interrupts_the_wait_for_a_lock(nodes):
    here, there = nodes
    with open(here / "f", "w") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        waiter = run(["flock", "-w", "0.2", "-E", "7", there / "f", "true"], timeout=60, check=False)
    assert waiter.returncode == 7


def test_a_shared_map_needs_the_page_cache(nodes, shared_target, mounts):
    here, _ = nodes
    (here / "f").write_bytes(b"before")
    with open(here / "f", "r+b") as file:
        with mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as private:
            assert private[:] == b"before"
        with pytest.raises(OSError) as refusal:
            mmap.mmap(file.fileno(), 0)
        assert refusal.value.errno == errno.ENODEV
    with mounted(shared_target, "--page-cache") as (cached, _), open(cached / here.name / "f", "r+b") as file:
        with mmap.mmap(file.fileno(), 0) as shared:
            shared[:] = b"mapped"
            shared.flush()
        assert (here / "f").read_bytes() == b"mapped"
        (here / "f").write_bytes(b"behind")
        assert os.pread(file.fileno(), 9, 0) == b"behind"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_unmounts_and_gives_back_files_and_locks(nodes, shared_target, number):
    here, _ = nodes
    with mounted(shared_target) as (directory, process):
        held = os.open(directory / here.name / "f", os.O_CREAT | os.O_RDWR)
        fcntl.flock(held, fcntl.LOCK_EX)
        process.signal(number)
        assert process.wait().stderr == ""
        assert not is_mounted(directory)
        with contextlib.suppress(OSError):
            os.close(held)
    wait_until(lambda: can_lock(here / "f", fcntl.flock), "the lock to end")


def test_it_returns_once_mounted_and_serves_its_job_until_unmounted(fuse, make_target):
    target = make_target()
    with mount_point() as directory:
        run([target.build.bbmount, "--job-id", "mounted"], env=target.env(mount=directory))
        (directory / "f").write_bytes(bytes(5000))
        assert target.jobs()["mounted"]["write_bytes"] == 5000
        wait_until(lambda: target.status()["open_files"] == 0, "the close")
        run(["fusermount3", "-u", directory])
        wait_until(lambda: target.status()["clients"] == 0, "bbmount to end")


def test_open_files_outlast_a_restart_of_the_target(fuse, on_file):
    target = on_file()
    with mounted(target) as (directory, _), open(directory / "f", "wb", buffering=0) as file:
        file.write(b"before ")
        target.kill()
        target.restart()
        file.write(b"after")
        assert (directory / "f").read_text() == "before after"


def test_a_bystanders_close_does_not_hide_a_lost_lock_from_its_holder(fuse, on_file):
    target = on_file()
    with mounted(target) as (directory, _), open(directory / "f", "wb", buffering=0) as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        (job_id,) = (name for name in target.jobs() if name.startswith("user-"))
        target.rpc("bbtarget_evict_job", id=job_id)
        target.rpc("bbtarget_evict_job", id=job_id, duration_sec=0)
        run(["bash", "-c", f": <{directory}/f"])
        with pytest.raises(OSError, match="Input/output error"):
            file.write(b"x")
        with pytest.raises(OSError, match="No locks"):
            fcntl.lockf(file, fcntl.LOCK_UN)


def test_the_page_cache_hides_neither_damage_nor_a_full_store(fuse, make_target, scratch):
    target = make_target("--size", "32M", devices=[scratch / "device"])
    content = os.urandom(1 << 20)
    target.run("cat >/bb/damaged; truncate -s 4M /bb/hole", input=content)
    target.stop()
    with open(scratch / "device", "r+b") as device:
        device.seek(device.read().index(content[770_048:770_148]))
        device.write(b"rot")
    target.start().bbctl("set-quota", os.geteuid(), "1900K")
    with mounted(target, "--page-cache") as (directory, _):
        with pytest.raises(OSError, match="Input/output error"):
            (directory / "damaged").read_bytes()
        store = "import mmap, os, sys; m = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 1 << 20)\n"
        store += "m.write(b'x' * len(m)); m.flush()"
        result = run([sys.executable, "-c", store, directory / "hole"], check=False)
        assert "quota exceeded" in result.stderr


def refusal(build, *words):
    process = run([build.bbmount, *words], check=False)
    assert process.returncode in (1, 2)
    assert len(process.stderr.splitlines()) == 1
    return process.stderr


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--job-size", "many", "."], '--job-size: "many"'),
        (["--colour"], "--colour is not an option"),
        (["--page-cache", "-xf"], "-x is not an option"),
        (["--servers"], "--servers needs a value"),
        (["a", "b"], '"b" is one directory too many'),
        (["/no/such/place"], "/no/such/place: No such file"),
        ([__file__], "Not a directory"),
    ],
)
def test_bad_input_gets_one_line(build, words, reason):
    assert reason in refusal(build, *words)


def test_it_does_not_mount_without_a_target(fuse, build):
    with mount_point() as directory, socket.socket() as nobody_listens:
        nobody_listens.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{nobody_listens.getsockname()[1]}"
        assert address in refusal(build, "--servers", address, "--timeout", "0.1", directory)
        assert not is_mounted(directory)


def test_a_dead_mount_is_named(fuse, shared_target):
    with mounted(shared_target) as (directory, process):
        process.kill()
        assert "fusermount3 -u" in refusal(shared_target.build, directory)
