"""What a program that holds locks and files sees of a restart of its target."""

import textwrap

import pytest

from bbperf.process import wait_until

START = """
PATH = f"{DIR}/f"
fd = os.open(PATH, os.O_CREAT | os.O_RDWR)
os.write(fd, b"old")

def ofd_lock(fd, operation):
    kind = fcntl.F_UNLCK if operation == fcntl.LOCK_UN else fcntl.F_WRLCK
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi", kind, 0, 0, 0, 0))

def await_restart():
    Path(LOCAL, "waiting").touch()
    while not os.path.exists(f"{LOCAL}/restarted"):
        time.sleep(0.01)
"""
LOCKS = ["fcntl.lockf", "fcntl.flock", "ofd_lock"]


@pytest.fixture
def job(make_target, job_on, scratch):
    return job_on(make_target("--size", "32M", devices=[scratch / "device"]))


def across_restart(job, script, end=None, meanwhile=None):
    """Returns what the script wrote to stderr."""
    with job.start_python(START + textwrap.dedent(script)) as process:
        wait_until(lambda: (job.local / "waiting").exists() or process.returncode is not None, "the program")
        (end or job.target.kill)()
        job.target.start()
        if meanwhile:
            job.run(meanwhile)
        (job.local / "restarted").touch()
        return process.wait().stderr


@pytest.mark.parametrize("lock", LOCKS)
def test_a_file_whose_lock_was_lost_gives_errors_until_it_is_unlocked(job, lock):
    told = across_restart(
        job,
        f"""
        other = os.open(f"{{DIR}}/other", os.O_CREAT | os.O_RDWR)
        {lock}(other, fcntl.LOCK_EX)
        {lock}(other, fcntl.LOCK_UN)
        {lock}(fd, fcntl.LOCK_EX)
        await_restart()
        fails(errno.EIO, os.pwrite, fd, b"new", 0)
        fails(errno.EIO, os.pread, fd, 3, 0)
        fails(errno.EIO, os.ftruncate, fd, 0)
        fails(errno.EIO, os.fsync, fd)
        fails(errno.ENOLCK, {lock}, fd, fcntl.LOCK_EX)
        assert os.write(other, b"fine") == 4
        in_child(lambda: {lock}(os.open(PATH, os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB))
        fails(errno.ENOLCK, {lock}, fd, fcntl.LOCK_UN)
        {lock}(fd, fcntl.LOCK_EX)
        assert os.pread(fd, 3, 0) == b"old"
        """,
    )
    assert "a lock was lost" in told


def test_the_loss_is_reported_after_exec_and_ends_with_a_close(job):
    script = """
        fcntl.lockf(fd, fcntl.LOCK_EX)
        os.set_inheritable(fd, True)
        os.execvp("bash", ["bash", "-ec", f'''
            : >$LOCAL/waiting; until [ -e $LOCAL/restarted ]; do sleep 0.01; done
            if echo new >&{fd}; then exit 1; fi
            exec {fd}>&-; echo newer >$DIR/f'''])
    """
    assert "a lock was lost" in across_restart(job, script)
    assert job.run("cat $DIR/f").stdout == "newer\n"


def test_a_child_is_not_told_of_its_parents_record_lock(job):
    script = """
        fcntl.lockf(fd, fcntl.LOCK_EX)
        in_child(lambda: (await_restart(), os.pwrite(fd, b"a", 0)))
        in_child(lambda: os.pwrite(fd, b"b", 1))
        fails(errno.EIO, os.pwrite, fd, b"c", 2)
    """
    across_restart(job, script)
    assert job.run("cat $DIR/f").stdout == "abd"


def test_a_new_session_for_another_job_loses_nothing_and_claims_nothing(job):
    told = job.python("""
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)
        fcntl.flock(fd, fcntl.LOCK_EX)
        in_child(lambda: fcntl.flock(fd, fcntl.LOCK_UN))
        os.set_inheritable(fd, True)
        os.execvpe("bash", ["bash", "-ec", f"echo fine >&{fd}"], {**os.environ, "BBIO_JOB_ID": "another"})
    """)
    assert told.stderr == ""


def test_an_sqlite_transaction_that_lost_its_lock_does_not_commit(job):
    script = """
        import sqlite3
        db = sqlite3.connect(f"{DIR}/db", isolation_level=None)
        db.executescript("create table t(x); begin immediate")
        await_restart()
        with contextlib.suppress(sqlite3.OperationalError):
            db.executescript("insert into t values (1); commit")
            sys.exit("it committed")
    """
    across_restart(job, script, meanwhile="sqlite3 $DIR/db 'insert into t values (2)'")
    assert job.run("sqlite3 $DIR/db 'pragma integrity_check; select x from t'").stdout == "ok\n2\n"


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_file_that_is_removed_before_its_idle_holder_returns_stays_until_its_close(job, ending):
    def end():
        if ending == "kill":
            device = job.target.devices[0]
            wait_until(lambda: b"open.0" in device.read_bytes(), "the store to list the open file")
        getattr(job.target, ending)()

    across_restart(job, "await_restart(); assert os.pread(fd, 9, 0) == b'old'", end, meanwhile="rm -r $DIR")
    status = job.target.status
    wait_until(lambda: status()["free_bytes"] == status()["total_bytes"], "the space to return", timeout=30)
