"""Files and names. The scripts run under the preload, after conftest.PRELUDE."""

import os

import pytest

pytestmark = pytest.mark.also_on("three targets", "narrow stripes over rdm")

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root: it acts as two users")


def test_an_overwrite_keeps_the_rest_and_a_truncation_leaves_zeros(job):
    job.python("""
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)
        os.write(fd, b"a" * 1000)
        os.pwrite(fd, b"b" * 10, 0)
        assert os.pread(fd, 2000, 0) == b"b" * 10 + b"a" * 990
        os.ftruncate(fd, 0)
        os.truncate(f"{DIR}/f", 5000)
        assert os.pread(fd, 9000, 0) == bytes(5000)
    """)


def test_a_name_that_is_used_again_has_the_new_data(job):
    job.python("""
        for round in range(300):
            data = str(round).encode() * 3000
            with open(f"{DIR}/f", "xb") as file:
                file.write(data)
            fails(errno.EEXIST, open, f"{DIR}/f", "xb")
            assert Path(DIR, "f").read_bytes() == data
            os.unlink(f"{DIR}/f")
    """)


def test_all_the_space_returns_after_enospc(make_target, job_on):
    job_on(make_target(devices=["ram:32M"])).python("""
        sizes = set()
        for _ in range(20):
            fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_WRONLY)
            fails(errno.ENOSPC, lambda: [os.write(fd, bytes(65536)) for _ in range(1024)])
            assert os.fstat(fd).st_size == os.lseek(fd, 0, os.SEEK_CUR)
            sizes.add(os.fstat(fd).st_size)
            os.close(fd)
            os.unlink(f"{DIR}/f")
        assert len(sizes) == 1 and min(sizes) > 16 << 20, sizes
    """)


@pytest.mark.parametrize("size_before", [0, (3 << 20) + 5000, 8 << 20])
def test_a_write_that_fails_part_way_grows_the_file_only_by_what_it_counts(make_target, job_on, size_before):
    job = job_on(make_target())
    job.target.bbctl("set-quota", job.dir.removeprefix("/bb"), "1100K")
    job.python(f"""
        fd = os.open(f"{{DIR}}/f", os.O_CREAT | os.O_RDWR)
        os.ftruncate(fd, {size_before})
        count = os.write(fd, b"x" * ((4 << 20) + 100))
        assert 0 < count <= 1100 << 10 and os.fstat(fd).st_size == max(count, {size_before})
        assert os.pread(fd, count, 0) == b"x" * count
    """)


def test_a_write_that_fails_beyond_the_end_never_cuts_off_what_another_wrote_before_it(make_target, job_on):
    job = job_on(make_target())
    job.target.bbctl("set-quota", job.dir.removeprefix("/bb"), "64K")
    job.python("""
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)

        def fail_far_away():
            while not os.path.exists(f"{DIR}/done"):
                fails(errno.EDQUOT, os.pwrite, fd, bytes((512 << 10) + 100), 100 << 20)

        child = start_child(fail_far_away)
        for offset in range(3000):
            assert os.pwrite(fd, b"x", offset) == 1
        Path(DIR, "done").touch()
        join_child(child)
        assert os.pread(fd, 3000, 0) == b"x" * 3000
    """)


def test_a_splice_that_cannot_store_all_it_took_from_the_pipe_fails(make_target, job_on):
    job = job_on(make_target())
    job.target.bbctl("set-quota", job.dir.removeprefix("/bb"), "600K")
    job.python("""
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_WRONLY)
        source, sink = os.pipe()
        fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, 1 << 20)
        os.write(sink, b"x" * (1 << 20))
        fails(errno.EDQUOT, os.splice, source, fd, 1 << 20)
    """)


def test_a_sparse_file_passes_4_gib(job):
    job.python("""
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)
        os.lseek(fd, 5 << 30, os.SEEK_SET)
        os.write(fd, b"end")
        assert os.fstat(fd).st_size == (5 << 30) + 3 and os.fstat(fd).st_blocks < 100
        assert os.pread(fd, 10, (5 << 30) - 2) == b"\\0\\0end"
        assert (os.lseek(fd, 0, os.SEEK_HOLE), os.lseek(fd, 0, os.SEEK_DATA)) == (0, 5 << 30)
    """)


@pytest.mark.parametrize("how", ["O_APPEND", "a shared offset"])
def test_processes_that_write_at_once_never_overlap(job, how):
    job.python(f"""
        shared = os.open(f"{{DIR}}/f", os.O_CREAT | os.O_WRONLY)

        def write(letter):
            fd = os.open(f"{{DIR}}/f", os.O_WRONLY | os.O_APPEND) if {how == "O_APPEND"} else shared
            for size in [10, 5000, 200_000] * 20:
                os.writev(fd, [letter * size, b"\\n"])

        for child in [start_child(lambda: write(letter)) for letter in (b"a", b"b", b"c")]:
            join_child(child)
        expected = [letter * size for letter in (b"a", b"b", b"c") for size in [10, 5000, 200_000] * 20]
        assert sorted(Path(DIR, "f").read_bytes().splitlines()) == sorted(expected)
    """)


def test_an_open_file_outlives_its_name(job):
    job.python("""
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)
        os.unlink(f"{DIR}/f")
        os.write(fd, b"still here")
        assert os.fstat(fd).st_nlink == 0 and os.listdir(DIR) == []
        assert Path(f"/proc/self/fd/{fd}").read_bytes() == b"still here"
    """)


def test_an_unnamed_file_can_be_given_a_name(job):
    job.python("""
        fd = os.open(DIR, os.O_TMPFILE | os.O_WRONLY, 0o600)
        os.write(fd, b"whole")
        assert os.listdir(DIR) == []
        os.link(f"/proc/self/fd/{fd}", "named", dst_dir_fd=os.open(DIR, os.O_PATH), follow_symlinks=True)
        assert Path(DIR, "named").read_bytes() == b"whole"
        assert os.readlink(f"/proc/self/fd/{fd}") == f"{DIR}/named"
    """)


def test_calls_relative_to_a_directory_follow_its_rename(job):
    job.python("""
        os.mkdir(f"{DIR}/old")
        at = os.open(f"{DIR}/old", os.O_RDONLY)
        os.rename(f"{DIR}/old", f"{DIR}/new")
        os.mknod("f", 0o600, dir_fd=at)
        os.mkdir("d", dir_fd=at)
        os.link("f", "d/hard", src_dir_fd=at, dst_dir_fd=at)
        os.symlink("hard", "d/soft", dir_fd=at)
        os.chmod("d/soft", 0o640, dir_fd=at)
        os.utime("d/soft", ns=(1, 2_000_000_003), dir_fd=at)
        found = os.stat("../new/f", dir_fd=at)
        assert (found.st_nlink, found.st_mode & 0o777, found.st_mtime_ns) == (2, 0o640, 2_000_000_003)
        assert os.readlink("d/soft", dir_fd=at) == "hard"
        fails(errno.ENOTEMPTY, os.rmdir, "d", dir_fd=at)
        os.unlink("f", dir_fd=at)
        assert os.listdir(at) == ["d"]
    """)


def test_a_reader_never_misses_a_name_that_rename_replaces(job):
    job.python("""
        def replace():
            for round in range(200):
                Path(DIR, "new").write_text(f"{round:03}")
                os.rename(f"{DIR}/new", f"{DIR}/f")

        Path(DIR, "f").write_text("---")
        child = start_child(replace)
        while (text := Path(DIR, "f").read_text()) != "199":
            assert len(text) == 3
        join_child(child)
    """)


def test_symbolic_links_lead_into_and_out_of_the_mount(job):
    job.python("""
        os.symlink(DIR, f"{LOCAL}/in")
        os.symlink(os.path.relpath(f"{DIR}/f", LOCAL), f"{LOCAL}/dangling")
        os.symlink(LOCAL, f"{DIR}/out")
        os.symlink(f"{DIR}/f", f"{DIR}/absolute")
        os.symlink(f"{LOCAL}/loop", f"{DIR}/loop")
        os.symlink(f"{DIR}/loop", f"{LOCAL}/loop")

        Path(LOCAL, "dangling").write_text("inside")
        Path(DIR, "out/g").write_text("outside")
        assert Path("in/out/in/absolute").read_text() == "inside" and Path("g").read_text() == "outside"
        assert os.path.realpath(f"{DIR}/out/in/absolute") == f"{DIR}/f"
        fails(errno.ELOOP, os.stat, f"{DIR}/loop")
        fails(errno.ELOOP, os.open, "dangling", os.O_RDONLY | os.O_NOFOLLOW)

        os.rename(f"{DIR}/out/g", f"{LOCAL}/h")
        os.rename("in/f", f"{DIR}/out/in/moved")
        fails(errno.EXDEV, os.rename, f"{DIR}/moved", f"{DIR}/out/moved")
        fails(errno.EXDEV, os.link, "h", "in/h")
        os.unlink("in")
        assert sorted(os.listdir(DIR)) == ["absolute", "loop", "moved", "out"]
        assert sorted(os.listdir(LOCAL)) == ["dangling", "h", "loop"]
    """)


@pytest.mark.parametrize("before", [".", "none", "near/none"])
def test_a_lookup_is_right_whatever_those_before_it_found(job, before):
    job.python(f"""
        Path(DIR, "f").write_text("12345")
        os.makedirs("real/" + "long" * 60 + "/" + "long" * 60)
        Path("real/f").write_text("123")
        deep = "near/" + "long" * 60 + "/" + "long" * 60
        links = dict(near="real", far=DIR, local="real/f", remote=f"{{DIR}}/f", nowhere="none")
        links["cwd_"] = "/proc/self/cwd"
        for name, leads_to in [*links.items(), ("near/far", DIR), (deep + "/far", DIR)]:
            os.symlink(leads_to, name)

        def statx(path):
            found = ctypes.create_string_buffer(256)
            checked(libc.statx(-100, path.encode(), 0, 0x7FF, found))
            return struct.unpack_from("Q", found, 40)[0]

        def size(look, path):
            for each in ["none/none"] + ["{before}"] * 6:
                os.path.exists(f"{{LOCAL}}/{{each}}")
            return look(path)

        for look in [statx, lambda path: os.stat(path).st_size, lambda path: len(Path(path).read_text())]:
            for path in ["local", "near/f", f"{{LOCAL}}/local"]:
                assert size(look, path) == 3
            for path in ["remote", "far/f", "near/far/f", f"{{LOCAL}}/near/../remote", deep + "/far/f"]:
                assert size(look, path) == 5
            for path in ["none", "nowhere", "near/none", "far/none", "none/none", "nowhere/none"]:
                fails(errno.ENOENT, size, look, path)
            os.chdir(DIR)
            assert size(look, f"{{LOCAL}}/cwd_/f") == 5
            os.chdir(LOCAL)
        assert size(os.lstat, "far/f").st_size == 5 and size(os.path.isdir, "far/")
    """)


def test_names_that_only_resemble_the_mount_are_local(job):
    job.python("""
        fails(errno.ENOENT, os.stat, "/bbx")
        os.makedirs("bb/x")
        assert os.stat("bb/x").st_dev == os.stat(LOCAL).st_dev != os.stat("/bb").st_dev
    """)


def test_the_mount_hides_a_local_directory_of_its_name(job):
    job.run("mkdir mount; ln -s mount link; ln -s . here")
    job.run(
        "echo 1 >mount/hides-1; echo 2 >link/hides-2; echo 3 >here/mount/hides-3",
        env={"BBIO_MOUNT": job.local / "mount"},
    )
    inside = "env -u LD_PRELOAD -C mount env LD_PRELOAD=$LD_PRELOAD sh -c 'echo 4 >hides-4'"
    job.run(f"env -u LD_PRELOAD {inside}", env={"BBIO_MOUNT": job.local / "mount"})
    assert list((job.local / "mount").iterdir()) == []
    assert job.run("cat /bb/hides-*").stdout == "1\n2\n3\n4\n"


def test_the_umask_applies_and_survives_exec(job):
    script = "umask 027; touch $DIR/f; mkdir $DIR/d; umask 0; : >$DIR/g; stat -c %a $DIR/{f,d,g} /bb"
    assert job.run(script).stdout.split() == ["640", "750", "666", "1777"]


def test_user_attributes(job):
    job.python("""
        fd = os.open(f"{DIR}/f", os.O_CREAT | os.O_RDWR)
        os.setxattr(fd, "user.a", b"1")
        fails(errno.EEXIST, os.setxattr, f"{DIR}/f", "user.a", b"2", os.XATTR_CREATE)
        assert os.listxattr(f"{DIR}/f") == ["user.a"] and os.getxattr(fd, "user.a") == b"1"
        os.removexattr(f"{DIR}/f", "user.a")
        fails(errno.ENODATA, os.getxattr, fd, "user.a")
    """)


def test_misuse_gives_the_errno_of_a_local_directory(job):
    job.python("""
        for root in (LOCAL, DIR):
            os.chdir(root)
            writer = os.open("f", os.O_CREAT | os.O_WRONLY, 0o400)
            reader, path, directory = os.open("f", os.O_RDONLY), os.open("f", os.O_PATH), os.open(".", 0)
            fails(errno.EBADF, os.read, writer, 1)
            fails(errno.EBADF, os.write, reader, b"x")
            fails(errno.EBADF, os.read, path, 1)
            fails(errno.EBADF, os.fchmod, path, 0o600)
            fails(errno.EBADF, fcntl.lockf, reader, fcntl.LOCK_EX)
            fails(errno.EISDIR, os.read, directory, 1)
            fails(errno.EISDIR, os.open, ".", os.O_WRONLY)
            fails(errno.ENOTDIR, os.stat, "f/")
            fails(errno.ENOTDIR, os.stat, "x", dir_fd=reader)
            fails(errno.ENOTDIR, os.fchdir, reader)
            fails(errno.EINVAL, os.ftruncate, reader, 0)
            fails(errno.EINVAL, os.lseek, reader, -1, os.SEEK_END)
            fails(errno.EINVAL, os.pread, reader, 1, -1)
            fails(errno.EINVAL, os.readlink, "f")
            fails(errno.EACCES, os.open, "f", os.O_WRONLY)
            fails(errno.EACCES, os.execv, "f", ["f"])
            fails(errno.EPERM, os.chown, "f", 0, 0)
            fails(errno.ENOENT, os.stat, "")
            fails(errno.ENOTTY, os.get_terminal_size, reader)
            fails(errno.ENAMETOOLONG, os.stat, "x" * 256)
            fails(errno.ENAMETOOLONG, os.stat, "x/" * 2048)
    """)


@needs_root
def test_the_target_follows_changes_of_user_and_group(job):
    job.python(
        """
        os.chmod(DIR, 0o777)
        held = os.open(f"{DIR}/root", os.O_CREAT | os.O_WRONLY, 0o640)
        os.write(held, b"a")
        os.chown(held, 0, 777)
        os.setgroups([])
        os.setegid(555)
        os.seteuid(444)
        fails(errno.EACCES, open, f"{DIR}/root")
        assert os.access(f"{DIR}/root", os.R_OK) and not os.access(f"{DIR}/root", os.R_OK, effective_ids=True)
        Path(DIR, "user").touch()
        assert os.stat(f"{DIR}/user")[4:6] == (444, 555)
        os.seteuid(0)
        os.setgroups([777])
        os.setuid(444)
        os.write(held, b"b")
        assert Path(DIR, "root").read_text() == "ab"
        """,
        user=None,
    )
