"""A program at its limit on descriptors."""

import pytest

from bbperf.cluster import Cluster

USE_UP = """
        import resource
        def use_up_descriptors(spare):
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
            taken = []
            with contextlib.suppress(OSError):
                while True:
                    taken.append(os.open("/dev/null", os.O_RDONLY))
            for _ in range(spare):
                os.close(taken.pop())
            return taken
"""


@pytest.mark.also_on("three targets")
def test_an_open_that_finds_no_descriptor_changes_nothing(job):
    job.python(f"""{USE_UP}
        Path(DIR, "old").write_text("data")
        taken = use_up_descriptors(0)
        fails(errno.EMFILE, os.open, DIR + "/old", os.O_WRONLY | os.O_TRUNC)
        fails(errno.EMFILE, os.open, DIR + "/new", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        os.close(taken.pop())
        assert os.listdir(DIR) == ["old"]
        assert Path(DIR, "old").read_text() == "data"
    """)


@pytest.mark.also_on("three targets", "narrow stripes over rdm")
@pytest.mark.parametrize("spare", [0, 1, 5, 9, 20])
def test_an_open_file_needs_no_further_descriptor_but_one_for_each_further_target(job, spare):
    spare += len(job.target) - 1 if isinstance(job.target, Cluster) else 0
    result = job.python(f"""{USE_UP}
        fd = os.open(DIR + "/f", os.O_CREAT | os.O_RDWR)
        data = os.urandom(1 << 20)
        use_up_descriptors({spare})
        assert os.write(fd, data) == len(data)
        assert os.pread(fd, len(data), 0) == data
    """)
    assert result.stderr == ""


@pytest.mark.also_on("three targets", "narrow stripes over rdm")
def test_many_threads_leave_the_program_its_descriptors(job):
    job.python("""
        import resource
        from concurrent.futures import ThreadPoolExecutor
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)
        together = threading.Barrier(64)
        def write(index):
            together.wait()
            for _ in range(4):
                assert os.pwrite(fd, bytes([index]) * (1 << 18), index << 18) == 1 << 18
        with ThreadPoolExecutor(64) as pool:
            list(pool.map(write, range(64)))
        for _ in range(100):
            os.dup(fd)
        assert os.read(fd, 64 << 18) == b"".join(bytes([index]) * (1 << 18) for index in range(64))
    """)
