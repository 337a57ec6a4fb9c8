"""Files whose data lies on several targets."""

import pytest

from bbperf.process import run

MIB = 1 << 20


@pytest.fixture
def job(make_cluster, job_on):
    return job_on(make_cluster(3))


def written(job):
    return [sum(each["write_bytes"] for each in member.jobs().values()) for member in job.target]


def test_a_large_file_is_spread_and_a_small_one_is_not(make_cluster, job_on):
    job = job_on(make_cluster(3, "--device-speed", "40MiB/s"))
    job.run("head -c 100000 /dev/urandom >$DIR/small")
    assert sorted(written(job)) == [0, 0, 100_000]
    job.run("head -c 48M /dev/urandom >$LOCAL/f; cp $LOCAL/f $DIR/f; cmp $LOCAL/f $DIR/f")
    assert sorted(written(job))[1] >= MIB and sum(written(job)) == 48 * MIB + 100_000


@pytest.mark.parametrize(
    "env, expected",
    [
        ({"BBIO_STRIPE_COUNT": 1}, [0, 0, 12]),
        ({"BBIO_STRIPE_COUNT": 2}, [0, 6, 6]),
        ({"BBIO_STRIPE_COUNT": 64, "BBIO_STRIPE_SIZE": "64KiB"}, [4, 4, 4]),
        ({"BBIO_STRIPE_COUNT": 2, "BBIO_STRIPE_SIZE": "8 MiB"}, [0, 4, 8]),
    ],
)
def test_a_file_keeps_the_layout_that_its_maker_asked_for(job, env, expected):
    job.run("touch $DIR/f", env=env)
    job.run("dd if=/dev/zero of=$DIR/f bs=1M count=12 conv=notrunc status=none")
    assert sorted(written(job)) == [count * MIB for count in expected]


def test_only_the_named_targets_get_data(job):
    job.run("echo small >$DIR/a; head -c 5M /dev/zero >$DIR/b", env={"BBIO_TARGETS": " t2, "})
    assert written(job) == [0, 0, 5 * MIB + 6]


def test_a_mistyped_target_neither_makes_nor_empties_a_file(job):
    job.run("echo kept >$DIR/old")
    for name in ("old", "new"):
        refused = job.run(f"echo x >$DIR/{name}", env={"BBIO_TARGETS": "t2,t9"}, check=False)
        assert refused.returncode != 0 and 'BBIO_TARGETS: "t2,t9"' in refused.stderr
    job.run('test "$(ls $DIR; cat $DIR/old)" = "old\nkept"')


@pytest.mark.parametrize(
    "option, value", [("--stripe-size", "100K"), ("--stripe-size", "2G"), ("--stripe-count", "65")]
)
def test_a_bad_layout_is_refused_with_its_text(build, option, value):
    refused = run([build.bbrun, option, value, "true"], check=False)
    assert refused.returncode != 0 and value in refused.stderr


@pytest.mark.parametrize("env", [{}, {"BBIO_STRIPE_SIZE": "64K"}], ids=["automatic", "narrow"])
def test_two_processes_that_take_turns_agree_with_a_local_file(job, env):
    """Each keeps its descriptor, and so what it knows of the layout, while the other changes the file."""
    script = """
        import random
        paths = f"{DIR}/f", f"{LOCAL}/f"
        turns = [os.pipe(), os.pipe()]

        def act(draw, mine, local):
            offset = draw.choice([draw.randrange(200_000), draw.randrange(3 << 20), draw.randrange(40 << 20)])
            size = draw.choice([1, 4096, draw.randrange(100_000), draw.randrange(3 << 20)])
            kind = draw.choice("wwwwrrrrtz")
            if kind == "w":
                data = draw.randbytes(size)
                assert os.pwrite(mine, data, offset) == os.pwrite(local, data, offset)
            elif kind == "r":
                buffers = [bytearray(b"?" * size) for _ in "ab"]
                count = os.preadv(mine, [buffers[0]], offset)
                assert count == os.preadv(local, [buffers[1]], offset), (offset, size, count)
                assert buffers[0][:count] == buffers[1][:count], (offset, size)
            else:
                for fd in (mine, local):
                    os.ftruncate(fd, offset if kind == "t" else min(offset, 70_000) // 35_000 * 35_000)
            assert os.fstat(mine).st_size == os.fstat(local).st_size

        def play(side):
            fds = [os.open(path, os.O_CREAT | os.O_RDWR) for path in paths]
            os.close(turns[side][1])
            draw = random.Random(side)
            for _ in range(200):
                assert os.read(turns[side][0], 1)
                act(draw, *fds)
                os.write(turns[1 - side][1], b".")

        os.write(turns[0][1], b".")
        players = [start_child(lambda: play(side)) for side in (0, 1)]
        for _, end in turns:
            os.close(end)
        for player in players:
            join_child(player)
        assert Path(paths[0]).read_bytes() == Path(paths[1]).read_bytes()
    """
    job.python(script, env=env)


def test_a_read_leaves_the_buffer_alone_beyond_the_end_of_the_file(job):
    job.python("""
        Path(DIR, "f").write_bytes(b"x" * 1_500_000)
        buffer = bytearray(b"?" * (8 << 20))
        assert os.readv(os.open(f"{DIR}/f", os.O_RDONLY), [buffer]) == 1_500_000
        assert buffer == (b"x" * 1_500_000).ljust(8 << 20, b"?")
    """)


def test_a_reader_never_sees_zeros_in_a_file_that_grows_and_is_cut(job):
    script = """
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)

        def write():
            for _ in range(40):
                os.ftruncate(fd, 0)
                for index in range(10):
                    os.pwrite(fd, b"x" * 150_000, index * 150_000)

        writer = start_child(write)
        while (ended := os.waitpid(writer, os.WNOHANG))[0] == 0:
            assert b"\\0" not in os.pread(fd, 2 << 20, 0)
        assert ended[1] == 0
    """
    job.python(script, env={"BBIO_STRIPE_SIZE": "64K"})


def test_writers_of_separate_ranges_and_appenders_lose_nothing(job):
    job.python("""
        RECORD, COUNT = 47_008, 200
        Path(DIR, "log").write_bytes(b"-" * 50 * RECORD)

        def write(rank):
            shared = os.open(f"{DIR}/shared", os.O_CREAT | os.O_WRONLY)
            log = os.open(f"{DIR}/log", os.O_APPEND | os.O_WRONLY)
            for index in range(COUNT):
                os.pwrite(shared, bytes([65 + rank]) * RECORD, (index * 4 + rank) * RECORD)
                os.write(log, bytes([65 + rank]) * RECORD)

        for child in [start_child(lambda: write(rank)) for rank in range(4)]:
            join_child(child)
        assert Path(DIR, "shared").read_bytes() == b"".join(bytes([c]) * RECORD for c in b"ABCD") * COUNT
        log = Path(DIR, "log").read_bytes()
        records = [log[at : at + RECORD] for at in range(0, len(log), RECORD)]
        assert sorted(records) == [bytes([c]) * RECORD for c in b"-" * 50 + bytes(sorted(b"ABCD" * COUNT))]
    """)


def test_only_the_first_append_to_a_striped_file_is_offered_to_its_home(job):
    job.python(
        """
        Path(DIR, "log").write_bytes(bytes(4 << 20))
        log = os.open(f"{DIR}/log", os.O_APPEND | os.O_WRONLY)
        for _ in range(200):
            os.write(log, b"line")
        assert Path(DIR, "log").read_bytes() == bytes(4 << 20) + b"line" * 200
        """,
        env={"BBIO_JOB_ID": (name := f"appender{job.dir}")},
    )
    operations = sum(member.jobs().get(name, {"ops": 0})["ops"] for member in job.target)
    assert 2 * 200 <= operations < 3 * 200  # each takes its place, and then writes


def test_holes_are_found_in_every_part_of_a_file(job):
    job.python("""
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)
        ranges = [(0, 8192), (3 << 20, (5 << 20) + 4096), (31 << 20, 33 << 20), (1 << 40, (1 << 40) + 4096)]
        for start, end in ranges:
            os.pwrite(fd, b"x" * (end - start), start)
        os.ftruncate(fd, 1 << 41)
        found, end = [], 0
        for _ in ranges:
            start = os.lseek(fd, end, os.SEEK_DATA)
            found.append((start, end := os.lseek(fd, start, os.SEEK_HOLE)))
        assert found == ranges
        fails(errno.ENXIO, os.lseek, fd, end, os.SEEK_DATA)
        assert os.fstat(fd).st_blocks * 512 == sum(end - start for start, end in ranges)
    """)


@pytest.mark.parametrize("engine", [{"iodepth": 1500, "bs": "4k"}, {"iodepth": 16, "bsrange": "4k-3m"}])
def test_fio_verifies_what_it_wrote_at_any_depth(job, engine):
    work = {
        "filename": "/bb/fio",
        "rw": "randwrite",
        "size": "40m",
        "verify": "crc32c",
        "verify_state_save": 0,
    }
    result = job.target.fio(work | engine | {"bb_stripe_count": 3}).jobs[0]
    assert result.read.bytes == result.write.bytes == sum(written(job))
    assert min(written(job)) > 0


def test_a_process_with_few_descriptors_reaches_every_target(job):
    job.run("head -c 20M /dev/urandom >$LOCAL/f")
    for limit in (24, 48, 72):
        script = f"ulimit -n {limit}; dd if=$LOCAL/f of=$DIR/f bs=8M status=none; cmp $LOCAL/f $DIR/f"
        job.run(script, env={"BBIO_STRIPE_COUNT": 3})
