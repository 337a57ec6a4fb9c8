"""The programs of programs/, each of which checks its own results."""

import pytest

pytestmark = pytest.mark.also_on("three targets", "narrow stripes over rdm")


@pytest.mark.parametrize("name", ["libc_calls", "libc_calls_fortified"])
@pytest.mark.parametrize("place", ["$DIR", "$LOCAL"])
def test_the_c_library_behaves_as_on_a_local_directory(job, name, place):
    result = job.run(f"{job.program(name)} {place}; cat {place}/out")
    assert (result.stdout, result.stderr) == ("one\ntwo\nthree\n", "")


def test_cxx_streams_and_filesystem(job):
    assert job.run(f"{job.program('streams')} $DIR; cat $DIR/last").stdout == "goodbye"


def test_fortran_unformatted_io(job):
    assert job.run(f"cd $DIR; {job.program('records')}; head -c4 stream").stdout == "done"


@pytest.mark.parametrize(
    "mpi, launcher",
    [
        ("mpich", "mpiexec.mpich"),
        ("openmpi", "mpiexec.openmpi --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo"),
    ],
)
def test_strided_and_collective_mpi_io(in_own_network, target, job_on, mpi, launcher):
    job = job_on(target)
    job.run(
        f"cd $DIR; {launcher} -n 4 {job.program('mpi_io.' + mpi)} $DIR/numbers", env={"UCX_TLS": "self,sm"}
    )
    job.python("""
        import array
        assert Path(DIR, "numbers").read_bytes() == array.array("i", range(2 * 4 * 5000)).tobytes()
    """)


@pytest.mark.parametrize(
    "case", ["storm", "inside_malloc", "small_stack", "unchanged", "waiting_for_lock", "during_exec"]
)
def test_signals(job, case):
    job.run(f"cd $DIR; {job.program('signals')} {case}")


def test_pthread_cancel_runs_destructors(job):
    job.run(f"cd $DIR; {job.program('cancel')} $LOCAL/fifo")


def test_calls_keep_errno_and_the_vector_registers(job):
    job.run([job.program("registers"), job.dir])


def test_one_thread_writes_while_another_starts_children(job):
    job.run(f"cd $DIR; {job.program('spawning')} 1000")


def test_a_program_may_link_the_library(job):
    job.run([job.program("linked")], env={"LD_PRELOAD": ""})
