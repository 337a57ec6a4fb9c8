"""bbforward, with each launcher, on loopback."""

import contextlib
import errno
import os
import pwd
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from bbperf.process import Process, wait_until
from bbperf.wire import Session

OPEN = 3

# The device that a file seems to be on tells whether it came through an I/O node.
FORWARDED = 'test "$(stat -c %d "$1")" != "$(env -u LD_PRELOAD stat -c %d "$1")"'


@pytest.fixture
def bbforward(build, scratch, ordinary_user):
    """As an ordinary user, unless it is `inside` a namespace. Afterwards nothing of it may be left."""
    (scratch / "tmp").mkdir()
    (scratch / "tmp").chmod(0o1777)
    started = []

    def start(*words, env=None, cwd=scratch, inside=()):
        env = {"TMPDIR": scratch / "tmp", "HOME": scratch, "BIN": build.root / "bin", **(env or {})}
        command = [*inside, build.root / "bin/bbforward", *words]
        started.append(Process(command, env=env, user=None if inside else ordinary_user, cwd=cwd))
        return started[-1]

    def is_anything_left():
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if f"TMPDIR={scratch}/tmp".encode() in environ.read_bytes():
                    return True
        return any((scratch / "tmp").glob("bb-*"))

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(lambda: [process.kill() for process in started])
        yield start
        wait_until(lambda: not is_anything_left(), "the I/O nodes to end")


def test_each_run_chooses_how_many_io_nodes_and_keeps_its_paths(bbforward, backing):
    script = """
        cd "$1"
        for count in 0 1 2; do
            "$BIN/bbforward" -n $count sh -c 'echo "$BBIO_IO_NODES" >$2; '"$2" - "$1" $count ||
                echo direct
        done
        "$BIN/bbforward" -n 3 true
    """
    done = bbforward("--start", 2, "--backing", backing, "sh", "-c", script, "-", backing, FORWARDED).wait(
        check=False
    )
    assert (done.returncode, done.stdout) == (125, "direct\n")
    assert "3 I/O nodes were asked for, and only 2 are running" in done.stderr
    assert [(backing / str(count)).read_text().count(":") for count in range(3)] == [0, 1, 2]


def test_a_job_that_starts_inside_the_directory_is_forwarded_too(bbforward, backing):
    script = f'echo x >made; {FORWARDED}; pwd; cd ..; test "$(cat backing/made)" = x; exit 7'
    done = bbforward("-n", 1, "--backing", ".", "sh", "-ec", script, "-", "made", cwd=backing).wait(
        check=False
    )
    assert (done.returncode, done.stdout, done.stderr) == (7, f"{backing}\n", "")


@pytest.mark.parametrize(
    "launcher, computing",
    [("mpiexec.mpich", 1), ("mpiexec.openmpi", 1), ("mpiexec.mpich -n 3", 2)],
)
def test_mpiexec_finds_the_nodes_and_leaves_some_to_compute(
    bbforward, own_network, backing, launcher, computing
):
    """Three processes on this machine stand for three nodes."""
    how = ["--launcher", launcher, "--interface", "lo", "--backing", backing]
    command = ["sh", "-ec", f"{FORWARDED}; echo {{compute-nodes}}", "-", backing]
    done = bbforward("-n", 1, *how, *command, inside=own_network).wait()
    assert done.stdout.strip().split(",") == [os.uname().nodename.partition(".")[0]] * computing


def test_a_signal_reaches_the_command_which_still_has_its_io_node(bbforward, backing):
    script = "trap 'echo saved >\"$1/checkpoint\"; exit 3' TERM; echo ready; while sleep 0.02; do :; done"
    job = bbforward("-n", 1, "--backing", backing, "sh", "-c", script, "-", backing)
    wait_until(lambda: job.stdout, "the command")
    job.signal(signal.SIGTERM)
    assert job.wait(check=False).returncode == 3 and (backing / "checkpoint").read_text() == "saved\n"


def test_its_io_nodes_end_when_it_is_killed(bbforward, backing):
    script = "echo ready; while kill -0 $PPID; do sleep 0.02; done"
    job = bbforward("-n", 2, "--backing", backing, "sh", "-c", script)
    wait_until(lambda: job.stdout, "the command")
    job.signal(signal.SIGKILL)
    assert job.wait(check=False).returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    "words, status, complaint",
    [
        (["-n", "two", "true"], 125, '"two" is not a whole number'),
        (["-n", "1", "true"], 125, "--backing must name the directory"),
        (["-n", "1", "--backing", "missing", "true"], 125, '"missing" is not a directory'),
        (["-n", "1", "--backing", "."], 125, "no command was given"),
        (["-n", "1", "--backing", ".", "--launcher", "aprun", "true"], 125, '"aprun" was not found'),
        (["-n", "1", "--backing", ".", "--interface", "ib77", "true"], 125, 'no IPv4 address on "ib77"'),
        (["-n", "1", "--backing", ".", "--policy", "unfair", "true"], 125, "unfair"),
        (["-n", "1", "--backing", ".", "--launcher", "false", "--interface", "lo", "true"], 125, "status 1"),
        (["-n", "0", "--backing", ".", "no-such-program"], 127, "cannot run no-such-program"),
    ],
)
def test_a_mistake_gets_one_line(bbforward, words, status, complaint):
    done = bbforward(*words, env={"PATH": os.defpath}).wait(check=False)
    assert done.returncode == status and complaint in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root: it acts as another user")
def test_another_user_of_the_node_cannot_act_as_the_jobs_owner(bbforward, backing, ordinary_user):
    script = 'umask 077; echo secret >"$1/private"; echo $BBIO_IO_NODES; exec sleep 600'
    job = bbforward("-n", 1, "--backing", backing, "sh", "-c", script, "-", backing)
    io_node = SimpleNamespace(address=wait_until(lambda: job.stdout.strip(), "the job to start"))
    with Session(io_node, uid=pwd.getpwnam(ordinary_user).pw_uid) as other:
        opened = other.call(OPEN, b"/private\0", arg=(1,))
    job.signal(signal.SIGTERM)
    assert job.wait(check=False).returncode == 128 + signal.SIGTERM
    assert opened.status == -errno.EACCES
