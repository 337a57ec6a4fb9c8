"""Locks and open files last as long as their process, through a restart of their target."""

import re
import signal
import socket
import time

import pytest
from holding import LOCKS, computing, locked_bytes, wait_for_no_holder

from bbperf.process import run, wait_until


@pytest.fixture
def job(on_file, job_on):
    return job_on(on_file())


def crash(target):
    target.kill()
    target.start()


@pytest.mark.parametrize("lock", LOCKS)
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_lock_keeps_others_out_and_its_holder_notices_nothing(job, lock, ending):
    script = f"""
        {lock}(fd, fcntl.LOCK_EX)
        compute()
        os.pwrite(fd, b"new", 0)
        {lock}(fd, fcntl.LOCK_UN)
        in_child(lambda: {lock}(os.open(PATH, os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB))
    """
    with computing(job, script) as holder:
        for _ in range(2):
            getattr(job.target, ending)()
            job.target.start()
            assert locked_bytes(job) == [0]
    assert holder.stderr == "" and job.run("cat $DIR/f").stdout == "new"
    wait_for_no_holder(job.target)


def test_a_holder_writes_through_all_its_connections_after_a_crash(job):
    """A client spreads its data over a target's reactors by the MiB, and connects to each again."""
    script = """
        before, after = os.urandom(8 << 20), os.urandom(8 << 20)
        fcntl.lockf(fd, fcntl.LOCK_EX)
        assert os.pwrite(fd, before, 0) == len(before)
        compute()
        assert os.pwrite(fd, after, len(before)) == len(after)
        assert os.pread(fd, 32 << 20, 0) == before + after
    """
    with computing(job, script) as holder:
        crash(job.target)
        assert locked_bytes(job) == [0]
    assert holder.stderr == ""


def test_what_was_unlocked_or_closed_just_before_a_crash_stays_so(job):
    script = """
        fcntl.lockf(fd, fcntl.LOCK_EX, 8, 1)
        fcntl.lockf(fd, fcntl.LOCK_UN, 2, 3)
        fcntl.lockf(fd, fcntl.LOCK_UN, 2, 0)
        fcntl.lockf(fd, fcntl.LOCK_UN, 9, 8)
        other = os.open(f"{DIR}/other", os.O_CREAT | os.O_RDWR)
        fcntl.flock(other, fcntl.LOCK_EX)
        os.close(other)
        compute()
    """
    with computing(job, script):
        crash(job.target)
        assert locked_bytes(job, 10) == [2, 5, 6, 7]
        assert locked_bytes(job, path="$DIR/other") == []


@pytest.mark.parametrize("when", ["while the target is down", "afterwards"])
def test_a_holder_that_dies_without_a_session_loses_its_locks(job, when):
    with computing(job, "fcntl.flock(fd, fcntl.LOCK_EX); compute()", env={"BBIO_TIMEOUT": 600}) as holder:
        job.target.kill()
        if when == "afterwards":
            job.target.start()
            assert job.target.status()["absent_clients"] == 1
        holder.kill()
        if not job.target.running:
            job.target.start()
        wait_for_no_holder(job.target)
        assert locked_bytes(job) == []


def test_another_program_on_a_dead_holders_port_does_not_pass_for_it(job):
    with computing(job, "fcntl.flock(fd, fcntl.LOCK_EX); compute()", env={"BBIO_TIMEOUT": 600}) as holder:
        sockets = run(["ss", "--no-header", "--tcp", "--listening", "--numeric", "--processes"]).stdout
        (port,) = re.findall(rf"127\.0\.0\.1:(\d+) .*pid={holder.pid},", sockets)
        job.target.kill()
        holder.kill()
        with socket.create_server(("127.0.0.1", int(port))):
            job.target.start()
            wait_for_no_holder(job.target)


def test_a_child_that_was_forked_before_keeps_the_lock_when_its_parent_has_ended(job):
    script = """
        fcntl.flock(fd, fcntl.LOCK_EX)
        if (pid := os.fork()) > 0:
            os.close(fd)
            Path(LOCAL, "closed").touch()
            sys.exit(join_child(pid))
        while not os.path.exists(f"{LOCAL}/closed"):
            time.sleep(0.01)
        compute()
        os.pwrite(fd, b"new", 0)
    """
    with computing(job, script) as holder:
        crash(job.target)
        assert locked_bytes(job) == [0]
    assert holder.stderr == ""


@pytest.mark.parametrize("start", ["fork", "spawn", "exec"])
def test_a_program_that_an_idle_holder_starts_during_the_restart_has_its_lock(job, start):
    script = f"""
        fcntl.flock(fd, fcntl.LOCK_EX)
        os.set_inheritable(fd, True)
        compute()
        Path(LOCAL, "starting").touch()
        words = ["/bin/bash", "-ec", f'''
            : >$LOCAL/started; until [ -e $LOCAL/checked ]; do sleep 0.01; done; echo new >&{{fd}}''']
        if "{start}" == "spawn":
            pid = os.posix_spawn(words[0], words, os.environ)
        elif "{start}" == "exec" or (pid := os.fork()) == 0:
            os.execv(words[0], words)
        os.close(fd)
        Path(LOCAL, "closed").touch()
        join_child(pid)
    """
    with computing(job, script) as holder:
        job.target.kill()
        (job.local / "go-on").touch()
        wait_until((job.local / "starting").exists, "the program to go on")
        job.target.start()
        wait_until((job.local / ("started" if start == "exec" else "closed")).exists, "the new program")
        assert locked_bytes(job) == [0]
        (job.local / "checked").touch()
    assert "lock" not in holder.stderr and job.run("cat $DIR/f").stdout == "oldnew\n"


def test_a_lock_that_a_child_has_ended_is_not_reported_as_lost(job):
    script = """
        fcntl.flock(fd, fcntl.LOCK_EX)
        in_child(lambda: fcntl.flock(fd, fcntl.LOCK_UN))
        compute()
        os.pwrite(fd, b"new", 0)
    """
    with computing(job, script) as holder:
        crash(job.target)
    assert holder.stderr == ""


def test_a_close_that_timed_out_is_made_up_for(job):
    script = """
        fcntl.flock(fd, fcntl.LOCK_EX)
        other = os.open(f"{DIR}/other", os.O_CREAT | os.O_RDWR)
        compute()
        with contextlib.suppress(OSError):
            os.close(fd)
        Path(LOCAL, "closed").touch()
        while not os.path.exists(f"{LOCAL}/back"):
            time.sleep(0.01)
        in_turn = os.open(PATH, os.O_RDWR)
        fcntl.flock(in_turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
    """
    with computing(job, script, env={"BBIO_TIMEOUT": 2}):
        job.target.kill()
        (job.local / "go-on").touch()
        wait_until((job.local / "closed").exists, "the close to time out")
        job.target.start()
        (job.local / "back").touch()


def test_an_sqlite_transaction_commits(job):
    script = """
        import sqlite3
        db = sqlite3.connect(f"{DIR}/db", isolation_level=None)
        db.executescript("create table t(x); begin immediate")
        compute()
        db.execute("insert into t values (1)")
        db.execute("commit")
    """
    with computing(job, script):
        crash(job.target)
        assert "locked" in job.run("sqlite3 $DIR/db 'insert into t values (2)'", check=False).refusal
    assert job.run("sqlite3 $DIR/db 'pragma integrity_check; select x from t'").stdout == "ok\n1\n"


def test_a_file_that_is_removed_before_its_idle_holder_returns_stays_until_its_close(job):
    with computing(job, "compute(); assert os.pread(fd, 9, 0) == b'old'"):
        # Any removal is answered only once the files that are open have been recorded.
        job.run("touch $DIR/g; rm $DIR/g")
        crash(job.target)
        job.run("rm -r $DIR")
    status = job.target.status
    wait_until(lambda: status()["free_bytes"] == status()["total_bytes"], "the space to return", timeout=30)


def test_a_store_that_takes_no_more_files_still_keeps_a_lock(make_target, job_on, scratch):
    job = job_on(make_target("--size", "16M", devices=[scratch / "device"]))
    script = """
        with contextlib.suppress(OSError):
            for number in range(100000):
                os.mknod(f"{DIR}/{number}")
        fails(errno.ENOSPC, os.mknod, f"{DIR}/one more")
        fcntl.flock(fd, fcntl.LOCK_EX)
        compute()
    """
    with computing(job, script):
        crash(job.target)
        assert locked_bytes(job) == [0]


def test_locks_beyond_what_a_store_can_record_work_and_their_loss_is_reported(make_target, job_on, scratch):
    job = job_on(make_target("--size", "16M", devices=[scratch / "device"]))
    script = """
        for at in range(0, 2000, 2):
            fcntl.lockf(fd, fcntl.LOCK_EX, 1, at)
        compute()
        fails(errno.EIO, os.pwrite, fd, b"new", 0)
    """
    with computing(job, script) as holder:
        assert locked_bytes(job, 2000) == list(range(0, 2000, 2))
        assert "more files are open and locked than this store can record" in job.target.log
        crash(job.target)
    assert "a lock was lost" in holder.stderr


def test_a_program_with_threads_and_an_inherited_file_forks_during_the_restart(job):
    """The C library forks with malloc locked, and getaddrinfo needs malloc to look this name up."""
    script = """
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
        compute()
        in_child(lambda: os.write(3, b"fine"))
    """
    launcher = ["bash", "-c", 'exec "$@" 3>$DIR/log', "bash"]
    env = {"BBIO_SERVERS": job.target.address.replace("127.0.0.1", "LOCALHOST")}
    with computing(job, script, launcher=launcher, env=env) as program:
        job.target.kill()
        (job.local / "go-on").touch()
        wait_until(lambda: "cannot reach" in program.stderr, "the fork to wait", timeout=30)
        job.target.start()
    assert job.run("cat $DIR/log").stdout == "fine"


def test_a_killed_childs_lock_is_free_when_its_parent_hears_of_it(job):
    script = """
        wait, wake = os.pipe()
        child = start_child(lambda: (fcntl.lockf(fd, fcntl.LOCK_EX), os.write(wake, b"."), signal.pause()))
        os.read(wait, 1)
        compute()
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        Path(LOCAL, "asking").touch()
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    """
    with computing(job, script):
        # The target finds the child's end and the parent's request together, as a busy one would.
        job.target.process.signal(signal.SIGSTOP)
        (job.local / "go-on").touch()
        wait_until((job.local / "asking").exists, "the child to end")
        time.sleep(0.1)
        job.target.process.signal(signal.SIGCONT)
