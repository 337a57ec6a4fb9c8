"""mmap."""

import signal

import pytest

pytestmark = pytest.mark.also_on("three targets", "narrow stripes over rdm")

SETUP = """
        PATH, PAGE = f"{DIR}/f", mmap.PAGESIZE
        fd = os.open(PATH, os.O_CREAT | os.O_RDWR)
        os.write(fd, b"." * 3 * PAGE)
        libc.mmap.restype = ctypes.c_long
        libc.mmap.argtypes = libc.munmap.argtypes = libc.mprotect.argtypes = [ctypes.c_long] * 3

        def on_target():
            return subprocess.check_output(["cat", PATH])

        def elsewhere(script):
            start = f"import mmap, os; fd = os.open('{PATH}', os.O_RDWR); "
            ended = subprocess.run([sys.executable, "-S", "-c", start + script], stderr=-1, text=True)
            assert ended.returncode == (1 if ended.stderr else 0), ended
            return ended.stderr
"""


@pytest.fixture
def script(job):
    return lambda text: job.python(SETUP + text)


def test_a_private_map_changes_nothing(script):
    script("""
        view = mmap.mmap(fd, PAGE, mmap.MAP_PRIVATE, offset=PAGE)
        view[:3] = b"new"
        view.flush()
        assert view[:4] == b"new."
        view.madvise(mmap.MADV_DONTNEED)
        assert view[:4] == b"...."
        view[:3] = b"new"
        view.close()
        assert on_target() == b"." * 3 * PAGE
    """)


@pytest.mark.parametrize(
    "ending",
    [
        "view.flush(); os.kill(os.getpid(), signal.SIGKILL)",
        "os.fsync(fd); os.kill(os.getpid(), signal.SIGKILL)",
        "view.close(); os.kill(os.getpid(), signal.SIGKILL)",
        "os._exit(0)",
        "os.execvp('true', ['true'])",
    ],
)
def test_stores_are_written_back(job, ending):
    stores = f"""
        view = mmap.mmap(fd, 0)
        view[PAGE - 1 : PAGE + 2] = b"new"
        {ending}
    """
    ended = job.python(SETUP + stores, check=False)
    assert (ended.returncode, ended.stderr) == (-signal.SIGKILL if "SIGKILL" in ending else 0, "")
    assert job.run("cat $DIR/f").stdout == "." * 4095 + "new" + "." * 8190


def test_maps_and_calls_of_one_process_see_each_other(script):
    script("""
        reader = mmap.mmap(os.open(PATH, os.O_RDONLY), 0, prot=mmap.PROT_READ)
        os.pwrite(fd, b"a", 0)
        writer = mmap.mmap(fd, 0)
        writer[1:2] = b"b"
        os.pwrite(fd, b"c", 2)
        second = mmap.mmap(os.open(PATH, os.O_RDWR), 0)
        second[3:4] = b"d"
        assert reader[:5] == writer[:5] == second[:5] == os.pread(fd, 5, 0) == on_target()[:5] == b"abcd."
    """)


def test_what_others_write_to_pages_that_it_left_alone_is_kept(script):
    script("""
        view = mmap.mmap(fd, 0)
        view[0:1] = b"a"
        view.flush()
        assert elsewhere(f"os.pwrite(fd, b'b', 1); os.pwrite(fd, b'c', {PAGE})") == ""
        view[2 * PAGE] = 100
        view.flush()
        assert on_target()[:2] == b"ab" and on_target()[::PAGE] == b"acd" == mmap.mmap(fd, 0)[::PAGE]
    """)


@pytest.mark.parametrize("sync", ["view.flush()", "os.fsync(fd)", "mmap.mmap(fd, 0); view.flush()"])
def test_a_store_that_cannot_be_told_from_the_old_value_is_reported_and_can_be_made_again(script, sync):
    script(f"""
        view = mmap.mmap(fd, 0)
        assert elsewhere("os.pwrite(fd, b'bb', 1)") == ""
        view[0:2] = b"a."
        fails(errno.EIO, exec, "{sync}", globals())
        assert on_target()[:4] == b"abb." == view[:4]
        view[0:2] = b"a."
        {sync}
        assert on_target()[:4] == b"a.b."
    """)


@pytest.mark.parametrize("change", ["os.pwrite(fd, b'b', 0)", "os.ftruncate(fd, 0)"])
@pytest.mark.parametrize("ending", ["view.close()", "os._exit(0)"])
def test_where_no_call_can_report_that_a_line_does(script, change, ending):
    told = script(f"""
        view = mmap.mmap(fd, 0)
        assert elsewhere("{change}") == ""
        view[0:1] = b"."
        {ending}
    """)
    assert "changes to a mapped file may have been lost" in told.stderr


def test_a_program_that_asks_to_see_others_writes_gets_them_and_no_error(script):
    script("""
        address = checked(libc.mmap(0, PAGE, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0))
        assert ctypes.string_at(address, 2) == b".."
        assert elsewhere("os.pwrite(fd, b'b', 0)") == ""
        checked(libc.msync(ctypes.c_long(address), PAGE, 2))
        assert ctypes.string_at(address, 2) == b"b."
        ctypes.memset(address, ord("."), 1)
        checked(libc.msync(ctypes.c_long(address), PAGE, 4))
        assert on_target()[:2] == b".."
    """)


@pytest.mark.parametrize(
    "then", ["checked(libc.munmap(address, 2 * PAGE, 0))", "os.pread(fd, 1, 50)", "os.fsync(fd)"]
)
def test_a_store_past_the_old_end_counts_once_another_process_has_grown_the_file(script, then):
    told = script(f"""
        os.ftruncate(fd, 10)
        address = checked(libc.mmap(0, 2 * PAGE, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0))
        assert elsewhere("os.pwrite(fd, b'z', 5000)") == ""
        ctypes.memset(address + 50, 65, 1)
        {then}
        assert on_target() == b"." * 10 + bytes(40) + b"A" + bytes(4949) + b"z"
    """)
    assert told.stderr == ""


def test_the_processs_own_writes_never_cast_doubt(script):
    script("""
        view, done = mmap.mmap(fd, 0), threading.Event()

        def write():
            for i in range(300):
                os.pwrite(fd, bytes([i % 256]), 1)
            done.set()

        child = start_child(write)
        threading.Thread(target=write).start()
        while not done.is_set():
            view[0] = (view[0] + 1) % 256
            view.flush()
        join_child(child)
        view.flush()
    """)


def test_a_forked_child_shares_the_map(script):
    script("""
        view = mmap.mmap(fd, 0)
        view[0:1] = b"p"
        in_child(lambda: view.write(b"pc"))
        assert view[:3] == b"pc." == on_target()[:3]
        view[1:2] = b"."
        view.close()
        assert on_target()[:3] == b"p.."
    """)


def test_another_process_cannot_map_the_same_bytes_for_writing(script):
    script("""
        view = mmap.mmap(fd, PAGE)
        assert "Device or resource busy" in elsewhere("mmap.mmap(fd, 0)")
        assert elsewhere("mmap.mmap(fd, 0, prot=mmap.PROT_READ); os.lockf(fd, os.F_TLOCK, 0)") == ""
        assert elsewhere(f"mmap.mmap(fd, {PAGE}, offset={PAGE})[0] = 65") == ""
        view.close()
        assert elsewhere("mmap.mmap(fd, 0)[0] = 66") == ""
        assert on_target()[::PAGE] == b"BA."
    """)


def test_nor_can_one_that_shares_the_descriptor_and_a_claim_ends_with_the_last_relative(script):
    script("""
        wait, go = os.pipe()
        rival = start_child(lambda: os.read(wait, 1) and fails(errno.EBUSY, mmap.mmap, fd, PAGE))
        view = mmap.mmap(fd, PAGE)
        os.write(go, b"x")
        join_child(rival)
        heir = start_child(lambda: (os.read(wait, 1), view.close()))
        view.close()
        fails(errno.EBUSY, mmap.mmap, fd, PAGE)
        assert "Device or resource busy" in elsewhere("mmap.mmap(fd, 0)")
        os.write(go, b"x")
        join_child(heir)
        assert elsewhere("mmap.mmap(fd, 0)") == ""
    """)


def test_a_childs_stores_outlast_its_parents_reload_of_a_map_that_was_read_only(script):
    script("""
        reader = os.open(PATH, os.O_RDONLY)
        reading = mmap.mmap(reader, PAGE, prot=mmap.PROT_READ)
        (stored, has_stored), (reloaded, has_reloaded) = os.pipe(), os.pipe()

        def store():
            view = mmap.mmap(fd, PAGE)
            view[:3] = b"new"
            os.write(has_stored, b"x")
            os.read(reloaded, 1)
            view.flush()

        child = start_child(store)
        os.read(stored, 1)
        mmap.mmap(reader, PAGE, prot=mmap.PROT_READ)
        assert len(os.pread(reader, 3, 0)) == 3
        os.write(has_reloaded, b"x")
        join_child(child)
        assert on_target()[:3] == reading[:3] == b"new"
    """)


def test_the_line_on_lost_stores_reaches_a_standard_error_on_the_mount(script):
    script("""
        os.dup2(os.open(f"{DIR}/log", os.O_CREAT | os.O_WRONLY), 2)
        view = mmap.mmap(fd, 0)
        assert elsewhere("os.ftruncate(fd, 0)") == ""
        view[0:1] = b"x"
        view.close()
        assert "may have been lost" in Path(DIR, "log").read_text()
    """)


def test_a_map_can_grow_be_cut_and_become_writable(script):
    script("""
        view = mmap.mmap(fd, PAGE)
        view[0] = 65
        view.resize(5 * PAGE)
        view[4 * PAGE] = 66
        assert view[::PAGE] == b"A..\\0B"
        view.close()

        address = checked(libc.mmap(0, 5 * PAGE, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0))
        checked(libc.munmap(address + PAGE, PAGE, 0))
        checked(libc.mprotect(address + 2 * PAGE, PAGE, mmap.PROT_READ | mmap.PROT_WRITE))
        ctypes.memset(address + 2 * PAGE, 67, 1)
        checked(libc.munmap(address, 5 * PAGE, 0))
        assert on_target()[::PAGE] == b"A.C\\0B"
    """)


def test_a_descriptor_for_reading_gives_no_writable_map(script):
    script("""
        reader = os.open(PATH, os.O_RDONLY)
        fails(errno.EACCES, mmap.mmap, reader, 0)
        address = checked(libc.mmap(0, PAGE, mmap.PROT_READ, mmap.MAP_SHARED, reader, 0))
        fails(errno.EACCES, checked, libc.mprotect(address, PAGE, mmap.PROT_WRITE))
    """)


def test_the_end_of_a_map_leaves_the_processs_locks(script):
    script("""
        address = checked(libc.mmap(0, PAGE, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0))
        os.close(fd)
        fcntl.lockf(os.open(PATH, os.O_RDWR), fcntl.LOCK_EX)
        checked(libc.munmap(address, PAGE, 0))
        assert "temporarily unavailable" in elsewhere("os.lockf(fd, os.F_TLOCK, 0)")
    """)


def test_a_sparse_file_costs_only_what_is_touched(script):
    script("""
        os.ftruncate(fd, 64 << 30)
        view = mmap.mmap(fd, 0)
        view[-1] = 65
        view.close()
        assert os.pread(fd, 2, (64 << 30) - 2) == b"\\0A" and os.fstat(fd).st_blocks < 1000
    """)


def test_sqlite_in_wal_mode_serves_one_process_and_refuses_a_second(job):
    job.python("""
        import sqlite3
        first = sqlite3.connect(f"{DIR}/db", isolation_level=None)
        first.executescript("pragma journal_mode = wal; create table t(x); insert into t values (1)")
        second = subprocess.run(["sqlite3", f"{DIR}/db", "insert into t values (2)"], stderr=-1)
        assert second.returncode != 0 and b"I/O error" in second.stderr
        first.execute("insert into t values (3)")
        first.close()
        rows = subprocess.check_output(["sqlite3", f"{DIR}/db", "pragma integrity_check; select x from t"])
        assert rows.split() == [b"ok", b"1", b"3"]
    """)
