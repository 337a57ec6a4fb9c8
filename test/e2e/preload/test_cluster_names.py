"""One namespace over three targets: the root, and trees that have different homes."""

import signal

import pytest

from bbperf.process import run, wait_until


@pytest.fixture
def job(make_cluster, job_on):
    return job_on(make_cluster(3))


def in_trees(trees):
    return {"AT_ROOT": trees["t0"], "A": trees["t1"], "B": trees["t2"]}


TREES = "AT_ROOT, A, B = (os.environ[name] for name in ('AT_ROOT', 'A', 'B'))\n"


def python(job, trees, script):
    job.python(f"\n        {TREES}{script}", env=in_trees(trees))


def test_the_address_of_any_one_target_or_a_cluster_file_shows_everything(job, trees):
    job.run("for d in $AT_ROOT $A $B; do echo $d >$d/f; done", env=in_trees(trees))
    typed = job.local / "cluster"
    lines = [f"\t{member.name}\t{member.address}  # rack 1" for member in job.target]
    typed.write_bytes("\r\n".join(["\ufeff# ours", "", *lines]).encode())
    for servers in [*(member.address for member in job.target), typed, "cluster"]:
        shown = job.run("cat /bb/*/f", env={"BBIO_SERVERS": servers}).stdout
        assert sorted(shown.split()) == sorted(trees.values())


@pytest.mark.parametrize(
    "text, complaint",
    [
        (None, "cannot read the cluster file"),
        (b"# nobody\n", "lists no target"),
        (b"bb1 127.0.0.1\n", ':1: target "bb1"'),
        (b"# two\nbb1 127.0.0.1:1 bb2 127.0.0.1:2\n", ':2: target "bb1": "bb2" follows its address'),
        ("bb1 127.0.0.1:1\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_cluster_file_is_named(build, scratch, text, complaint):
    if text is not None:
        (scratch / "cluster").write_bytes(text)
    refused = run([build.bbrun, "--servers", scratch / "cluster", "true"], check=False)
    assert refused.returncode != 0
    assert complaint in refused.stderr and str(scratch / "cluster") in refused.stderr


def test_paths_lead_from_tree_to_tree(job, trees):
    python(job, trees, """
        os.mkdir(f"{A}/d")
        Path(B, "f").write_text("in b")
        os.symlink(f"../../{Path(B).name}/f", f"{A}/d/relative")
        os.symlink(f"{B}/f", f"{A}/absolute")
        os.symlink(f"{Path(A).name}/d", "/bb/top")
        winding = f"{A}/./d/../..//{Path(B).name}/f"
        for path in (f"{A}/d/relative", f"{A}/absolute", "/bb/top/relative", winding):
            assert Path(path).read_text() == "in b"
        os.chdir(f"{A}/d")
        assert os.getcwd() == f"{A}/d"
        assert os.stat("../..").st_ino == os.stat("/bb").st_ino
        assert os.stat("../../..").st_ino == os.stat("/").st_ino
        os.chdir("../..")
        assert Path(Path(B).name, "f").read_text() == "in b"
        assert all(entry.inode() == os.lstat(entry.path).st_ino for entry in os.scandir("/bb"))
        os.symlink(f"../{Path(B).name}/loop", f"{A}/loop")
        os.symlink(f"../{Path(A).name}/loop", f"{B}/loop")
        fails(errno.ELOOP, os.stat, f"{A}/loop")
    """)  # fmt: skip


def test_rename_and_link_stop_at_a_tree_on_another_target(job, trees):
    python(job, trees, """
        Path(A, "f").write_text("data")
        for call in (os.rename, os.link):
            for elsewhere in (f"{B}/f", f"{AT_ROOT}/f", "/bb/f"):
                fails(errno.EXDEV, call, f"{A}/f", elsewhere)
            fails(errno.ENOENT, call, f"{A}/f", f"{B}/missing/f")
        os.symlink(f"../{Path(A).name}", f"{B}/back")
        os.rename(f"{A}/f", f"{B}/back/g")
        os.link(f"{B}/back/g", f"{A}/h")
        subprocess.run(["mv", f"{A}/g", f"{B}/g"], check=True)
        assert os.listdir(A) == ["h"] and Path(B, "g").read_text() == "data"
    """)  # fmt: skip


def test_top_level_directories_are_made_renamed_and_removed_as_any_other(job, trees):
    python(job, trees, """
        Path(A, "f").write_text("data")
        os.chmod(A, 0o710)
        kept, number = os.open(A, os.O_RDONLY), os.stat(A).st_ino
        fails(errno.EEXIST, os.mkdir, A)
        fails(errno.EEXIST, os.open, A, os.O_CREAT | os.O_EXCL)
        fails(errno.EISDIR, os.unlink, A)
        fails(errno.ENOTEMPTY, os.rmdir, A)
        fails(errno.ENOTEMPTY, os.rename, B, A)
        in_child(lambda: os.rename(A, B))
        fails(errno.ENOENT, os.stat, f"{A}/f")
        assert Path(B, "f").read_text() == "data"
        assert (os.stat(B).st_ino, stat.S_IMODE(os.stat(B).st_mode)) == (number, 0o710)
        assert os.listdir(kept) == ["f"] and os.readlink(f"/proc/self/fd/{kept}") == B
        in_child(lambda: (os.unlink(f"{B}/f"), os.rmdir(B), Path(B).write_text("now a file")))
        assert Path(B).read_text() == "now a file"
        assert Path(A).name not in os.listdir("/bb")
    """)  # fmt: skip


def test_of_many_who_make_one_top_level_directory_one_succeeds(job):
    job.python("""
        def contend():
            for number in range(30):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(f"/bb/race-{number}")
                    os.mknod(f"/bb/race-{number}/made")
                os.mknod(f"/bb/race-{number}/{os.getpid()}")
        for child in [start_child(contend) for _ in range(3)]:
            join_child(child)
        assert [len(os.listdir(f"/bb/race-{number}")) for number in range(30)] == [4] * 30
    """)


def test_locks_and_unlinked_files_on_every_target_last_through_fork_and_exec(job, trees):
    python(job, trees, """
        held = []
        for tree in (AT_ROOT, A, B):
            locked, gone = (os.open(f"{tree}/{name}", os.O_CREAT | os.O_RDWR) for name in ("lock", "gone"))
            fcntl.lockf(locked, fcntl.LOCK_EX)
            os.write(gone, tree.encode() * 100_000)
            os.unlink(f"{tree}/gone")
            held += [locked, gone]
        for fd in held:
            os.set_inheritable(fd, True)
        os.execv(sys.executable, [sys.executable, "-c", '''if True:
            import fcntl, os, sys
            if os.fork() == 0:
                for tree, gone in zip(sys.argv[1:4], sys.argv[5::2]):
                    assert os.pread(int(gone), 1 << 24, 0) == tree.encode() * 100_000
                    try:
                        fcntl.lockf(open(f"{tree}/lock", "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)
                        os._exit(2)
                    except BlockingIOError:
                        pass
                os._exit(0)
            sys.exit(os.wait()[1] != 0)
        ''', AT_ROOT, A, B, *map(str, held)])
    """)  # fmt: skip
    wait_until(lambda: not any(member.status()["open_files"] for member in job.target), "the files to close")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "silent"])
def test_a_tree_needs_only_its_home(job, trees, how):
    job.run("mv $B /bb/renamed; echo a >$A/f; echo b >/bb/renamed/f", env=in_trees(trees))
    env = {**in_trees(trees), "BBIO_SERVERS": job.target.file}
    job.target["t0"].process.signal(how)
    try:
        assert job.run("mv $A/f $A/g; cat $A/g /bb/renamed/f", env=env).stdout == "a\nb\n"
        refused = job.run("ls $AT_ROOT", env={**env, "BBIO_TIMEOUT": 1}, check=False)
        assert "Input/output error" in refused.refusal and job.target["t0"].address in refused.refusal
    finally:
        job.target["t0"].kill()


def test_a_running_program_finds_a_target_that_came_back_at_another_address(make_cluster, job_on, scratch):
    cluster = make_cluster(2, "--size", "64M", devices=lambda name: [scratch / name])
    job = job_on(cluster)
    script = """
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)
        os.write(fd, b"before" * 100_000)
        print("written")
        while not Path(LOCAL, "moved").exists():
            time.sleep(0.01)
        assert os.pread(fd, 1 << 20, 0) == b"before" * 100_000
    """
    with job.start_python(script, env={"BBIO_TARGETS": "t1"}) as program:
        wait_until(lambda: program.stdout or program.returncode, "the write")
        old = cluster.targets.pop()
        old.stop()
        cluster.add(name="t1").start()
        (scratch / "moved").touch()
        program.wait()
        old.close()
