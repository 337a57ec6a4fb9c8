"""--auth local, the default: the kernel says who a client is."""

import contextlib
import errno
import os
import sys
import textwrap

import pytest
import wire
from network import PORT
from wire import Wire

from bbperf.process import run, wait_until

ACCESS, REAL = 7, 1
USER, GROUP, OTHER_GROUP = 2002, 2003, 2004
AS_USER = ["setpriv", f"--reuid={USER}", f"--regid={GROUP}", "--clear-groups"]

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root: it acts as several users")
everywhere = pytest.mark.also_on("three targets", "an I/O node")


def python(target, script, **how):
    return target.run([sys.executable, "-S", "-c", "import os\n" + textwrap.dedent(script)], **how)


@contextlib.contextmanager
def as_user():
    os.setresuid(USER, USER, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


@needs_root
def test_the_ids_that_a_client_states_count_for_nothing(target):
    target.run("umask 077; echo secret >/bb/private")
    with as_user(), Wire(target, uid=0) as client:
        assert client.call(wire.OPEN, b"/private\0", arg=(1,)).status == -errno.EACCES
        assert client.call(ACCESS, b"/private\0", arg=(REAL, os.R_OK, 0, 0)).status == -errno.EACCES
        client.open(b"/made")
    assert target.run("stat -c %u /bb/made").stdout == f"{USER}\n"


@needs_root
def test_only_a_target_that_is_asked_to_believes_them(make_target):
    target = make_target("--auth", "none")
    with Wire(target, uid=USER) as client:
        client.open(b"/made")
    assert target.run("stat -c %u /bb/made").stdout == f"{USER}\n"


@needs_root
@everywhere
def test_root_in_a_user_namespace_is_the_user_who_made_it(target):
    fake_root = [*AS_USER, "unshare", "--map-root-user"]
    if run([*fake_root, "true"], check=False).returncode != 0:
        pytest.skip("needs namespaces: a user can make no user namespace here")
    target.run("umask 077; echo secret >/bb/private")
    script = f"""
        cat /bb/private; test -r /bb/private || echo closed
        exec 3>/bb/made; stat -c %u:%g /bb/made
        {sys.executable} -S -c 'import os; os.chown("/bb/made", 0, 0)'
    """
    done = target.run([*fake_root, "sh", "-c", script])
    assert done.stdout == "closed\n0:0\n" and "Permission denied" in done.stderr
    assert target.run("stat -c %u:%g /bb/made").stdout == f"{USER}:{GROUP}\n"


@needs_root
@everywhere
def test_a_process_has_the_ids_that_it_takes_and_keeps_what_it_had_open(target):
    script = f"""
        import fcntl
        def can_open(path):
            try:
                os.close(os.open(path, os.O_RDONLY))
            except PermissionError:
                return False
            return True

        os.mkdir("/bb/d")
        os.chdir("/bb/d")
        held = os.open("roots", os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.lockf(held, fcntl.LOCK_EX)
        os.close(os.open("groups", os.O_CREAT, 0o040))
        os.chown("groups", 0, {OTHER_GROUP})

        os.setgroups([{OTHER_GROUP}])
        os.setgid({GROUP})
        os.seteuid({USER})
        assert can_open("groups") and not can_open("roots")
        assert os.access("roots", os.R_OK) and not os.access("roots", os.R_OK, effective_ids=True)
        assert os.write(held, bytes(1 << 20)) == 1 << 20

        os.seteuid(0)
        os.setgroups([])
        os.setresuid({USER}, 0, 0)
        assert not os.access("roots", os.R_OK) and os.access("roots", os.R_OK, effective_ids=True)
        os.setresuid(0, 0, 0)
        assert os.access("roots", os.R_OK)
        os.setuid({USER})
        assert not can_open("groups") and os.pread(held, 1 << 20, 0) == bytes(1 << 20)
        if os.fork() == 0:
            try:
                fcntl.lockf(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.lseek(os.dup2(held, 0), 0, os.SEEK_SET)
                os.execvp("sh", ["sh", "-c", "tail -c 3 | wc -c; ls"])
        assert os.wait()[1] == 0
    """
    assert python(target, script).stdout == "3\ngroups\nroots\n"


@needs_root
def test_a_descriptor_that_root_sends_to_a_user_works(target):
    script = f"""
        import socket
        ours, theirs = socket.socketpair()
        if os.fork() == 0:
            os.setuid({USER})
            print(os.pread(socket.recv_fds(theirs, 1, 1)[1][0], 9, 0).decode())
        else:
            fd = os.open("/bb/private", os.O_RDWR | os.O_CREAT, 0o600)
            os.write(fd, b"shared")
            socket.send_fds(ours, [b"."], [fd])
            assert os.wait()[1] == 0
    """
    assert python(target, script).stdout == "shared\n"


@needs_root
def test_a_program_that_root_runs_as_a_user_inherits_neither_its_session_nor_its_closed_files(target):
    target.run("umask 077; echo secret >/bb/private; echo >/bb/given")
    # It runs without the preload, and so sees the control socket and the note that exec has left open.
    heir = f"""
        import os, socket, struct
        links = {{os.readlink(each.path): int(each.name) for each in os.scandir("/proc/self/fd")}}
        note = os.pread(next(fd for link, fd in links.items() if "bbio-lease" in link), 1 << 20, 0)
        sockets = [socket.socket(fileno=fd) for link, fd in links.items() if link.startswith("socket:")]
        (control,) = (each for each in sockets if each.family == socket.AF_UNIX)
        control.settimeout(60)
        read = {wire.record(wire.READ, size=6)}
        reads = [read[:16] + note[at : at + 24] + read[40:] for at in (-80, -40)]
        for request in [{wire.record(wire.OPEN, b"/private" + bytes(1), arg=(1,))}, *reads]:
            control.sendall(request)
            print(-struct.unpack_from("<h", control.recv(4096), 8)[0])
    """
    script = f"""
        os.open("/bb/private", os.O_RDONLY | os.O_CLOEXEC)
        os.set_inheritable(os.open("/bb/given", os.O_RDONLY), True)
        os.setuid({USER})
        os.execve({sys.executable!r}, [{sys.executable!r}, "-S", "-c", {textwrap.dedent(heir)!r}], {{}})
    """
    assert python(target, script).stdout.split() == [str(errno.EACCES), *[str(errno.ESTALE)] * 2]


@needs_root
def test_only_root_and_the_stager_may_stage_for_another_user(make_target, scratch):
    target = make_target("--backing", scratch, "--stager", "daemon")
    (scratch / "data").write_text("data")

    def stage(asker, user):
        words = ["--user", user, "in", scratch / "data", f"/bb/{asker}-{user}"]
        return target.bbstage(*words, user=asker, check=False)

    for asker, user in [("nobody", "root"), ("nobody", "bin"), ("daemon", "root")]:
        assert "only root, and the targets' --stager" in stage(asker, user).stderr
    assert stage("root", "bin").returncode == stage("daemon", "bin").returncode == 0
    assert target.run("stat -c '%n %U' /bb/*").stdout == "/bb/daemon-bin bin\n/bb/root-bin bin\n"


@pytest.mark.parametrize("host", ["its address", "0.0.0.0"])
def test_a_client_on_another_node_is_refused_at_once_and_told_the_remedy(network, make_target, host):
    target = network.serve(make_target(start=False))
    how = {"env": {"BBIO_SERVERS": target.address, "BBIO_TIMEOUT": 3600}}
    target.options = ["--auth", "local", *(["--listen", f"{host}:{PORT}"] if host == "0.0.0.0" else [])]
    target.start()
    target.run([*target.prefix, "sh", "-c", "dd if=/dev/zero of=/bb/f bs=1M count=1"], **how)
    assert target.status()["fabric_bytes"] > 0
    refused = target.run([*network.add().prefix, "cat", "/bb/f"], check=False, **how)
    assert refused.returncode != 0 and refused.stdout == ""
    assert "run the client there, or start bbtarget with --auth munge" in refused.stderr


def test_a_client_follows_its_target_through_restarts_with_other_modes(on_file, scratch):
    target = on_file()
    script = f"""
        exec 3>/bb/f
        for turn in 1 2 3; do
            until test -e {scratch}/$turn; do sleep 0.01; done
            echo $turn >&3; echo $turn
        done
    """
    with target.popen(script) as client:
        for turn, mode in enumerate(["local", "none", "local"], 1):
            target.options = ["--auth", mode]
            target.restart()
            (scratch / str(turn)).touch()
            wait_until(lambda turn=turn: str(turn) in client.stdout, "a write")
        client.wait()
    assert target.run("cat /bb/f").stdout == "1\n2\n3\n"


@pytest.mark.parametrize("kind", ["a store", "a store from --json", "an I/O node"])
def test_the_rpc_socket_is_its_users_alone_under_any_umask(make_target, scratch, kind):
    (scratch / "config").write_text('{"subsystems": []}')
    options = {"a store from --json": ["--json", scratch / "config"], "an I/O node": ["--backing", scratch]}
    usual = os.umask(0)
    try:
        target = make_target(*options.get(kind, []), devices=[] if kind == "an I/O node" else ["ram:64M"])
    finally:
        os.umask(usual)
    assert target.socket.stat().st_mode & 0o077 == 0
