"""The library among other libraries, in a batch job, and while its target is away."""

import signal
import socket

import pytest

from bbperf.process import wait_until

JEMALLOC = "libjemalloc.so.2"


@pytest.fixture
def nobody_listens():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


def test_a_program_that_never_touches_the_mount_needs_no_target(job, nobody_listens):
    script = (
        "seq 3 >f; sort -r f | $PY -c 'import os; os.system(\"cat\")'; grep -c libbbio- /proc/$$/maps || :"
    )
    result = job.run(script, env={"BBIO_SERVERS": nobody_listens, "BBIO_JOB_SIZE": "many"})
    assert (result.stdout, result.stderr) == ("3\n2\n1\n0\n", "")


def test_the_library_needs_only_libc_and_exports_only_its_own_names(job, build):
    needed = job.run(f"readelf -d {build.preload} | grep -o 'Shared library.*'").stdout
    assert needed == "Shared library: [libc.so.6]\n"
    names = job.run(["nm", "-D", "--defined-only", "-j", build.preload]).stdout.split()
    assert "bbio_queue_create@@BBIO_0.1" in names
    assert all(name.startswith(("bbio_", "BBIO_")) for name in names)


@pytest.mark.parametrize("order", ["{ours} {other}", "{other} {ours}"])
def test_it_works_beside_jemalloc(job, build, order):
    env = {
        "LD_PRELOAD": order.format(ours=build.preload, other=JEMALLOC),
        "MALLOC_CONF": "background_thread:true",
    }
    script = f"grep -q jemalloc /proc/$$/maps; {job.program('libc_calls')} $DIR; cd $DIR; "
    assert job.run(f"{script}{job.program('signals')} inside_malloc", env=env).stderr == ""


def test_another_librarys_constructor_can_use_the_mount(job, build):
    source = (
        '#include <stdio.h>\n__attribute__((constructor)) void f(void) { fputs("early", fopen(PATH, "w")); }'
    )
    job.run(["gcc", "-shared", "-o", "early.so", f'-DPATH="{job.dir}/log"', "-xc", "-"], input=source)
    job.run(["true"], env={"LD_PRELOAD": f"{build.preload} {job.local}/early.so"})
    assert job.run("cat $DIR/log").stdout == "early"


@pytest.mark.parametrize("provider, finds_one", [("tcp", True), ("cxi", False)])
def test_the_programs_own_libfabric_is_its_own(job, provider, finds_one):
    before = job.target.status()["fabric_bytes"]
    script = f"""
        own = ctypes.CDLL("libfabric.so.1", ctypes.RTLD_GLOBAL)
        for _ in range(2):
            info = ctypes.c_void_p()
            assert (own.fi_getinfo(0x10005, None, None, 0, None, ctypes.byref(info)) == 0) == {finds_one}
            Path(DIR, "f").write_bytes(bytes(1 << 20))
    """
    job.python(script, env={"FI_PROVIDER": provider})
    assert job.target.status()["fabric_bytes"] - before == 2 << 20


@pytest.mark.parametrize(
    "env, expected",
    [
        (
            {"SLURM_JOB_ID": 71, "SLURM_JOB_NUM_NODES": 4, "SLURM_NNODES": 1, "SLURM_JOB_ACCOUNT": "physics"},
            {"id": "71", "size": 4, "account": "physics"},
        ),
        (
            {"PBS_JOBID": "1127.sdb", "PBS_NODEFILE": "nodes", "PBS_ACCOUNT": "climate"},
            {"id": "1127.sdb", "size": 2, "account": "climate"},
        ),
        ({"LSB_JOBID": 72, "LSB_HOSTS": "a a b c"}, {"id": "72", "size": 3}),
        ({"LSB_JOBID": 73, "LSB_MCPU_HOSTS": "a 8 b 16"}, {"id": "73", "size": 2}),
        ({"FLUX_JOB_ID": "ƒ2Xy", "FLUX_JOB_NNODES": 5, "FLUX_JOB_SIZE": 40}, {"id": "ƒ2Xy", "size": 5}),
        ({"SLURM_JOB_ID": 74, "BBIO_JOB_ID": "mine", "BBIO_JOB_SIZE": 6}, {"id": "mine", "size": 6}),
    ],
    ids=["Slurm", "PBS", "LSF", "LSF with counts", "Flux", "overruled"],
)
def test_the_job_comes_from_the_batch_system(job, env, expected):
    (job.local / "nodes").write_text("a\na\nb\n")
    job.run("echo 123 >$DIR/f", env=env)
    found = job.target.jobs()[expected["id"]]
    assert {key: found[key] for key in expected} == expected and found["write_bytes"] == 4


def test_an_inherited_descriptor_is_charged_to_the_job_that_uses_it(job):
    job.run("{ echo 1; BBIO_JOB_ID=inner /bin/echo 123; } >$DIR/f", env={"BBIO_JOB_ID": "outer"})
    jobs = job.target.jobs()
    assert (jobs["outer"]["write_bytes"], jobs["inner"]["write_bytes"]) == (2, 4)


def test_an_unreachable_target_gives_eio_and_one_line(job, nobody_listens):
    script = "for name in 'abc': fails(errno.EIO, os.stat, f'/bb/{name}')"
    result = job.python(script, env={"BBIO_SERVERS": nobody_listens, "BBIO_TIMEOUT": 1})
    (line,) = result.stderr.splitlines()
    assert line.startswith("libbbio: ") and nobody_listens in line and "BBIO_SERVERS" in line


def test_a_wait_for_the_target_ends_at_sigterm(job, nobody_listens):
    with job.popen(["ls", "/bb"], env={"BBIO_SERVERS": nobody_listens, "BBIO_TIMEOUT": 1000}) as process:
        wait_until(lambda: process.stderr, "its complaint")
        process.signal(signal.SIGTERM)
        assert process.wait(check=False).returncode == -signal.SIGTERM


def test_a_program_waits_for_its_target_outlives_a_restart_and_fails_at_last(on_file, job_on, scratch):
    target = on_file()
    job = job_on(target)
    target.stop()
    script = """
        def pause(name):
            print(name)
            while not os.path.exists(f"{LOCAL}/{name}"):
                time.sleep(0.01)

        print("begun")
        os.chdir(DIR)
        fd = os.open("f", os.O_CREAT | os.O_RDWR)
        os.write(fd, b"one")
        pause("restart")
        os.write(fd, b"two")
        assert Path("f").read_text() == "onetwo"
        pause("end")
        os.set_inheritable(fd, True)
        os.execvpe("sh", ["sh", "-c", f"/bin/echo three >&{fd}"], {**os.environ, "BBIO_TIMEOUT": "1"})
    """
    with job.start_python(script) as process:
        for word, act in [("begun", target.start), ("restart", target.restart), ("end", target.kill)]:
            wait_until(lambda word=word: word in process.stdout or process.returncode, word)
            act()
            (scratch / word).touch()
        assert process.wait(check=False).returncode != 0
        assert "Input/output error" in process.stderr and "Traceback" not in process.stderr


def test_a_client_that_is_stopped_in_mid_transfer_holds_up_nobody(job):
    script = """
        fd = os.open(f"{DIR}/stopped", os.O_CREAT | os.O_RDWR)
        data = os.urandom(32 << 20)
        while not os.path.exists("enough"):
            assert os.pwrite(fd, data, 0) == len(data) and os.pread(fd, len(data), 0) == data
            print("round")
    """
    with job.start_python(script) as process:
        wait_until(lambda: process.stdout or process.returncode, "a first round")
        for _ in range(5):
            process.signal(signal.SIGSTOP)
            job.run("head -c 8M /dev/zero >$DIR/other; cmp -n 8M $DIR/other /dev/zero")
            process.signal(signal.SIGCONT)
            job.run("cat $DIR/other >/dev/null")
        (job.local / "enough").touch()
        process.wait()
