"""Descriptors, locks and the working directory, through dup, fork and exec."""

import signal

import pytest

from bbperf.process import wait_until

pytestmark = pytest.mark.also_on("three targets", "narrow stripes over rdm")


def test_duplicates_share_the_offset_and_the_status_flags(job):
    job.python("""
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR | os.O_DIRECT)
        copies = [os.dup(fd), os.dup2(fd, 100), fcntl.fcntl(fd, fcntl.F_DUPFD, 200)]
        os.close(fd)
        for copy in copies:
            os.write(copy, b"a")
        in_child(lambda: os.write(100, b"b"))
        assert os.lseek(200, 0, os.SEEK_CUR) == 4
        in_child(lambda: fcntl.fcntl(100, fcntl.F_SETFL, os.O_APPEND))
        assert fcntl.fcntl(200, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND) == os.O_RDWR | os.O_APPEND
        os.pwrite(200, b"c", 0)
        assert Path(DIR, "f").read_text() == "aaabc"
    """)


def test_a_descriptor_can_be_sent_over_a_socket(job):
    job.python("""
        import socket
        here, there = socket.socketpair()
        child = start_child(lambda: os.write(socket.recv_fds(there, 1, 1)[1][0], b"from afar"))
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)
        socket.send_fds(here, [b"x"], [fd])
        join_child(child)
        assert os.lseek(fd, 0, os.SEEK_CUR) == 9 and os.pread(fd, 20, 0) == b"from afar"
    """)


def test_a_descriptor_that_has_arrived_keeps_its_file_and_lock_and_can_come_back(job):
    job.python("""
        import socket
        here, there = socket.socketpair()

        def broker():
            fds = socket.recv_fds(there, 1, 1)[1]
            there.send(b"x")
            there.recv(1)
            socket.send_fds(there, [b"x"], fds)
            there.recv(1)

        child = start_child(broker)
        fd, other = (os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR) for _ in range(2))
        os.write(fd, b"kept")
        fcntl.flock(fd, fcntl.LOCK_EX)
        socket.send_fds(here, [b"x"], [fd])
        here.recv(1)
        os.close(fd)
        fails(errno.EWOULDBLOCK, fcntl.flock, other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.close(other)
        os.unlink(f"{DIR}/f")
        here.send(b"x")
        (fd,) = socket.recv_fds(here, 1, 1)[1]
        here.send(b"x")
        join_child(child)
        assert os.pread(fd, 9, 0) == b"kept"
    """)


def test_a_child_keeps_an_unlinked_file_that_its_parent_closes(job):
    job.python("""
        fd = os.open(DIR, os.O_TMPFILE | os.O_RDWR)
        os.pwrite(fd, b"kept", 0)
        script = f"read go; cat <&{fd}"
        child = subprocess.Popen(["bash", "-c", script], pass_fds=[fd], stdin=-1, stdout=-1)
        os.close(fd)
        assert child.communicate(b"\\n")[0] == b"kept"
    """)


def test_a_program_without_the_preload_fails_and_passes_everything_on(job):
    job.run("""
        cd $DIR; exec 3>out
        bare() { env -u LD_PRELOAD "$@" 2>/dev/null; }
        bare sh -c 'echo lost >&3' && exit 1
        bare sh -c 'echo lost >/dev/fd/3' && exit 1
        bare sh -c 'echo lost >file' && exit 1
        bare sh -c 'echo lost >../file' && exit 1
        bare sh -c 'echo lost >../../file' && exit 1
        again="env LD_PRELOAD=$LD_PRELOAD"
        bare sh -c "$again echo a >&3 & $again echo a >&3; wait; $again touch made"
        [ "$(xargs <out)" = "a a" ]; [ "$(echo *)" = "made out" ]
    """)


def test_the_working_directory_is_followed_through_rename_and_removal(job):
    job.python("""
        os.mkdir(f"{DIR}/a")
        local = os.open(".", os.O_RDONLY)
        os.chdir(f"{DIR}/a")
        os.rename(f"{DIR}/a", f"{DIR}/b")
        assert os.getcwd() == os.readlink("/proc/self/cwd") == f"{DIR}/b"
        assert subprocess.check_output("/bin/pwd", text=True) == f"{DIR}/b\\n"
        assert subprocess.check_output("/bin/pwd", cwd=LOCAL, text=True) == f"{LOCAL}\\n"
        os.rmdir(f"{DIR}/b")
        fails(errno.ENOENT, os.getcwd)
        fails(errno.ENOENT, os.mkdir, "x")
        os.fchdir(local)
        assert os.getcwd() == LOCAL
    """)


@pytest.mark.parametrize(
    "sweep",
    [
        "os.closerange(3, 2048)",
        "[libc.close(fd) for fd in range(3, 2048)]",
        "libc.closefrom(3)",
        "[os.dup2(0, fd) for fd in numbers]",
        "[os.dup2(0, fd) for fd in reversed(numbers)]",
    ],
)
def test_the_mount_works_after_a_sweep_of_all_descriptors(job, sweep):
    job.python(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        os.close(1)
        assert os.open(f"{{DIR}}/f", os.O_CREAT | os.O_RDWR) == 1
        os.write(1, b"before")
        fcntl.lockf(1, fcntl.LOCK_EX)
        numbers = range(3, 960)
        {sweep}
        os.write(1, b" after")
        assert Path(DIR, "g").write_text("new") == 3 and os.pread(1, 20, 0) == b"before after"
        in_child(lambda: fails(errno.EAGAIN, fcntl.lockf, 1, fcntl.LOCK_EX | fcntl.LOCK_NB))
    """)


def test_the_librarys_descriptors_stay_out_of_the_way(job):
    job.python("""
        first = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)
        os.write(first, b"x")
        assert [first, os.open(DIR, 0), os.open(LOCAL, 0)] == [3, 4, 5]
        listing = subprocess.check_output(["ls", "/proc/self/fd"], close_fds=False)
        assert listing.split() == [b"0", b"1", b"2", b"3"]
    """)


def test_the_target_forgets_every_file_that_is_closed(make_target, job_on):
    target = make_target()
    script = """
        for _ in range(100_000):
            fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_WRONLY)
            copy = os.dup(fd)
            os.close(fd)
            os.write(copy, b"x")
            os.close(copy)
        os.open(f"{DIR}/f", os.O_RDONLY)
        os.set_inheritable(os.open(f"{DIR}/f", os.O_RDONLY), True)
        os.execvp("sh", ["sh", "-c", "echo ready; exec sleep 600"])
    """
    with job_on(target).start_python(script) as process:
        wait_until(lambda: process.stdout or process.returncode, "the loop", timeout=600)
        assert target.status()["open_files"] == 1, process.stderr
    wait_until(lambda: target.status()["open_files"] == 0, "the last file to be closed")


def test_record_locks(job):
    job.python("""
        def holder(fd, start, length, command=fcntl.F_GETLK):
            asked = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, start, length, 0)
            kind, _, start, length, pid = struct.unpack("hhqqi4x", fcntl.fcntl(fd, command, asked))
            return None if kind == fcntl.F_UNLCK else (start, length, pid)

        def others_see(start, length, expected):
            def look():
                assert holder(fd, start, length) == expected
            in_child(look)

        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)
        os.write(fd, bytes(100))
        fcntl.lockf(fd, fcntl.LOCK_EX, 0, -50, os.SEEK_END)
        fcntl.lockf(fd, fcntl.LOCK_UN, -10, -30, os.SEEK_CUR)
        assert holder(fd, 0, 0) is None
        assert holder(fd, 0, 0, fcntl.F_OFD_GETLK) == (50, 10, os.getpid())
        others_see(60, 10, None)
        others_see(65, 10, (70, 0, os.getpid()))
        os.close(os.dup(fd))
        others_see(0, 0, None)
    """)


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_a_lock_makes_processes_take_turns(job, lock):
    job.python(f"""
        def count():
            fd = os.open(f"{{DIR}}/f", os.O_RDWR)
            for _ in range(100):
                fcntl.{lock}(fd, fcntl.LOCK_EX)
                os.pwrite(fd, b"%d" % (int(os.pread(fd, 10, 0)) + 1), 0)
                fcntl.{lock}(fd, fcntl.LOCK_UN)

        Path(DIR, "f").write_text("0")
        for child in [start_child(count) for _ in range(4)]:
            join_child(child)
        assert Path(DIR, "f").read_text() == "400"
    """)


def test_flock_is_inherited_and_ends_with_its_last_holder(job):
    job.run("""
        exec 3>$DIR/lock; flock 3
        sleep 600 & exec 3>&-
        flock -n $DIR/lock true && exit 1
        kill -9 $!; flock -w 100 $DIR/lock true
    """)


def test_a_lock_and_an_unlinked_file_outlast_exec_and_a_long_stop(job):
    holder = """
        locked, unlinked = (os.open(f"{DIR}/{name}", os.O_CREAT | os.O_RDWR) for name in "ab")
        fcntl.lockf(locked, fcntl.LOCK_EX)
        os.pwrite(unlinked, b"kept", 0)
        os.unlink(f"{DIR}/b")
        os.dup2(locked, 8)
        os.dup2(unlinked, 9)
        os.set_inheritable(locked, True)
        fails(errno.ENOENT, os.execv, "/nothing", ["nothing"])
        os.execvp("bash", ["bash", "-c", "echo stopping; kill -STOP $$; cat <&9"])
    """
    with job.start_python(holder, env={"BBIO_TIMEOUT": 1}) as process:
        wait_until(lambda: process.stdout or process.returncode, "the lock")
        job.target.rpc("fairshare_set_options", job_timeout_sec=1)
        job.python("""
            time.sleep(3)
            fails(errno.EAGAIN, fcntl.lockf, os.open(f"{DIR}/a", os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        """)
        process.signal(signal.SIGCONT)
        assert process.wait().stdout == "stopping\nkept"
    job.python('fcntl.lockf(os.open(f"{DIR}/a", os.O_RDWR), fcntl.LOCK_EX)')


def test_threads_share_descriptors(job):
    job.python("""
        from concurrent.futures import ThreadPoolExecutor
        shared = os.open(f"{DIR}/shared", os.O_CREAT | os.O_RDWR)

        def work(number):
            data = bytes([number]) * 30_000
            Path(DIR, str(number)).write_bytes(data)
            os.pwrite(shared, Path(DIR, str(number)).read_bytes(), number * len(data))
            return data

        with ThreadPoolExecutor(8) as pool:
            expected = b"".join(pool.map(work, range(200)))
        assert Path(DIR, "shared").read_bytes() == expected
    """)


def test_a_forked_child_does_not_keep_its_dead_parents_locks(job):
    job.python("""
        living, alive = os.pipe()

        def lock_fork_and_die():
            fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)
            os.write(fd, b"x")
            fcntl.lockf(fd, fcntl.LOCK_EX)
            start_child(lambda: (os.close(alive), os.read(living, 1)))
            os.kill(os.getpid(), signal.SIGKILL)

        assert os.waitpid(start_child(lock_fork_and_die), 0)[1] == signal.SIGKILL
        fcntl.lockf(os.open(f"{DIR}/f", os.O_RDWR), fcntl.LOCK_EX)
    """)


def test_a_descriptor_closed_behind_the_c_librarys_back_is_not_mistaken(job):
    job.python("""
        # mov $3, %eax; syscall; ret
        code = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
        code.write(bytes.fromhex("b803000000 0f05 c3"))
        address = ctypes.addressof(ctypes.c_char.from_buffer(code))
        close = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_long)(address)
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_WRONLY)
        assert close(fd) == 0 and os.open("local", os.O_CREAT | os.O_WRONLY) == fd
        os.write(fd, b"local")
        assert (Path("local").read_text(), Path(DIR, "f").read_text()) == ("local", "")
    """)


def test_a_reader_at_the_end_does_not_move_the_shared_offset(job):
    job.python("""
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)
        reader = start_child(lambda: [os.read(fd, 4096) for _ in range(3000)])
        while (ended := os.waitpid(reader, os.WNOHANG))[0] == 0:
            assert os.lseek(fd, 0, os.SEEK_CUR) == 0
        assert ended[1] == 0
    """)


def test_readers_that_share_an_offset_get_each_byte_once(job):
    job.python("""
        Path(DIR, "f").write_bytes(b"".join(b"%04d" % number for number in range(600)))
        fd = os.open(f"{DIR}/f", os.O_RDONLY)
        out = os.open("out", os.O_CREAT | os.O_WRONLY | os.O_APPEND)

        def take():
            while record := os.read(fd, 4):
                os.write(out, record + b" ")

        for child in [start_child(take) for _ in range(3)]:
            join_child(child)
        assert sorted(map(int, Path("out").read_text().split())) == list(range(600))
    """)
