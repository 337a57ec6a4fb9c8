"""--auth munge, with a real munged on a private socket and key."""

import contextlib
import errno
import grp
import os
import pwd
import shutil
import struct
import sys
import tempfile
from pathlib import Path

import pytest
import wire

from bbperf.process import Process, run, wait_until
from bbperf.target import Target

ACCESS, REAL = 7, 1
PASS = 1
NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root: it acts as several users")


class Munged:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.socket = self.directory / "socket"
        self.directory.chmod(0o755)
        (self.directory / "key").touch(0o600)
        (self.directory / "key").write_bytes(os.urandom(64))
        self.start()

    def start(self):
        files = [f"--{name}-file={self.directory / name}" for name in ("key", "pid", "seed")]
        program = shutil.which("munged", path=f"{os.defpath}:/usr/sbin")
        self.process = Process([program, "--foreground", f"--socket={self.socket}", *files])
        wait_until(lambda: run(["munge", "-n", "-S", self.socket], check=False).returncode == 0, "munged")

    def credential(self, payload, user=None):
        return run(["munge", "-S", self.socket], input=payload, user=user).stdout.encode()


@contextlib.contextmanager
def running_munged():
    with tempfile.TemporaryDirectory(prefix="bb-munge-") as directory:
        daemon = Munged(directory)
        try:
            yield daemon
        finally:
            daemon.process.kill()


@pytest.fixture(scope="module")
def munged():
    with running_munged() as daemon:
        yield daemon


@pytest.fixture(scope="module")
def target(build, munged, tmp_path_factory):
    """One for all the tests, since a start takes longer than most of them."""
    options = ["--auth", "munge", "--munge-socket", munged.socket, "--size", "64M"]
    with Target(
        build, *options, devices=[tmp_path_factory.mktemp("munge") / "device"], idle="sleep"
    ) as target:
        plain_env = target.env
        target.env = lambda **settings: plain_env(**{"munge_socket": munged.socket, **settings})
        yield target.start()
        target.stop()


def proof(target):
    with wire.Wire(target) as client:
        assert client.welcome.status == -wire.ECHALLENGE
        return struct.pack("<2Q", wire.MAGIC, client.welcome.value)


def log_in(target, munged, user=None, **greeting):
    client = wire.Wire(target, credential=munged.credential(proof(target), user), **greeting)
    assert client.welcome.status == 0
    return client


def key_of(client):
    return struct.unpack_from("<2Q", client.welcome.payload)


def test_programs_work_through_fork_exec_and_the_fabric(target, ordinary_user):
    script = (
        "exec 3>/bb/log; (echo one >&3); sh -c 'echo two >&3'; head -c 3M /dev/zero | dd of=/bb/big bs=1M"
    )
    target.run(script, user=ordinary_user)
    assert target.run("cat /bb/log; stat -c '%U %s' /bb/big").stdout == f"one\ntwo\n{ordinary_user} 3145728\n"
    assert target.status()["fabric_bytes"] > 0


def test_an_open_file_rides_through_a_restart_of_the_target_and_of_munged(target, munged, scratch):
    script = f"exec 3>/bb/x; echo one >&3; echo ready; until [ -e {scratch}/go ]; do :; done; echo two >&3"
    with target.popen(script) as writer:
        wait_until(lambda: writer.stdout, "the first line")
        target.restart()
        munged.process.kill()
        (scratch / "go").touch()
        wait_until(lambda: "munged at" in writer.stderr, "the client to miss munged")
        munged.start()
        writer.wait()
    assert target.run("cat /bb/x").stdout == "one\ntwo\n"


@needs_root
def test_a_lock_lasts_while_its_holder_is_another_user(target):
    script = """if True:
        import errno, fcntl, os
        os.seteuid(1)
        fd = os.open("/bb/locked", os.O_CREAT | os.O_RDWR)
        fcntl.flock(fd, fcntl.LOCK_EX)
        os.seteuid(0)
        os.stat("/bb")
        os.seteuid(1)
        os.write(fd, b"x")
        try:
            fcntl.flock(os.open("/bb/locked", os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            print(errno.errorcode[error.errno])
    """
    result = target.run([sys.executable, "-IS", "-c", script])
    assert (result.stdout, result.stderr) == ("EAGAIN\n", "")


@needs_root
def test_root_is_squashed(target):
    target.run("umask 077; echo secret >/bb/squashed", user="daemon")
    assert "Permission denied" in target.run("cat /bb/squashed", check=False).refusal
    assert target.run("touch /bb/a; stat -c %u:%g /bb/a").stdout == f"{NOBODY}:{NOBODY}\n"


@needs_root
def test_root_can_be_trusted_and_other_groups_still_come_from_the_target(make_target, munged):
    target = make_target("--auth", "munge", "--munge-socket", munged.socket, "--no-root-squash")
    how = {"env": {"BBIO_MUNGE_SOCKET": munged.socket}}
    own, other = pwd.getpwnam("daemon").pw_gid, grp.getgrnam("bin").gr_gid
    target.run(f"umask 027; cd /bb; echo hello | tee own >other; chgrp {own} own; chgrp {other} other", **how)
    assert target.run("stat -c %u /bb/own", **how).stdout == "0\n"

    def cat(path, gid, groups):
        become = ["setpriv", "--reuid=daemon", f"--regid={gid}", f"--groups={groups}"]
        return target.run([*become, "cat", path], check=False, **how)

    assert cat("/bb/own", own, other).stdout == "hello\n"
    assert "Permission denied" in cat("/bb/other", own, other).stderr


@needs_root
def test_what_a_client_claims_to_be_counts_for_nothing(target, munged):
    target.run("umask 077; echo secret >/bb/private", user="daemon")
    owner = pwd.getpwnam("daemon").pw_uid
    target.rpc("fairshare_set_job", id="owned", owner_uid=owner)
    with log_in(target, munged, "bin", uid=owner) as client:
        assert client.call(wire.OPEN, b"/private\0", arg=(1,)).status == -errno.EACCES
        assert client.call(ACCESS, b"/private\0", arg=(REAL, os.R_OK, owner)).status == -errno.EACCES
    credential = munged.credential(proof(target), "bin")
    with wire.Wire(target, credential=credential, uid=owner, job=b"owned") as client:
        assert client.welcome.status == -errno.EPERM


@needs_root
def test_a_handle_session_key_or_token_serves_only_its_own_user(target, munged):
    create = {"payload": b"/handled\0", "arg": (wire.READ_WRITE_CREATE, 0o600), "token": 7}
    with log_in(target, munged, "daemon", key=11) as owner:
        file = struct.unpack_from("<3Q", owner.call(wire.OPEN, **create).payload)
        owner.write(file, b"secret")
        with log_in(target, munged, "bin", key=11, parent_key=11) as other:
            assert other.call(wire.READ, file=file, size=6).status == -errno.ESTALE
            assert other.call(wire.OPEN, **create, flags=wire.RESENT).status == -errno.EACCES
        with log_in(target, munged, "daemon") as same_user:
            assert same_user.read(file, size=6) == b"secret"
        target.run("rm /bb/handled", user="daemon")
        child = log_in(target, munged, "daemon", key=12, parent_key=11)
    with child:
        wait_until(lambda: target.status()["clients"] == 1, "the parent to go")
        assert child.read(file, size=6) == b"secret"


def test_the_result_of_one_kind_of_call_cannot_be_recalled_by_another(target, munged):
    with log_in(target, munged) as client:
        assert client.call(wire.MKDIR, b"/d\0", token=7).status == 0
        assert (
            client.call(wire.OPEN, b"/none\0", arg=(1,), token=7, flags=wire.RESENT).status == -errno.ENOENT
        )


def joins_over_the_fabric(client, secret):
    """By the connection request of libfabric's tcp provider, whose answer has type 1 if it is accepted."""
    private = struct.pack("<3Q2I", wire.MAGIC, key_of(client)[0], secret, 0, 0)
    with wire.connect(client.fabric_address) as link:
        link.sendall(struct.pack(">BBH20x", 3, 0, len(private)) + struct.pack("<Q", 1) + private)
        return link.recv(2)[1:] == b"\1"


def test_a_fabric_connection_takes_a_pass_that_works_once(target, munged):
    if target.status()["endpoint"] != "msg":
        pytest.skip("runs without BB_ENDPOINT=rdm")
    with log_in(target, munged) as client:
        one_pass = client.call(wire.PING, arg=(PASS,)).value
        assert not joins_over_the_fabric(client, key_of(client)[1])
        assert joins_over_the_fabric(client, one_pass)
        assert not joins_over_the_fabric(client, one_pass)


def test_a_credential_works_once_and_only_for_this_run_of_this_target(target, munged):
    def status(credential):
        with wire.Wire(target, credential=credential) as client:
            return client.welcome.status

    first, second = (munged.credential(proof(target)) for _ in range(2))
    assert [status(first), status(first)] == [0, -errno.EACCES]
    assert status(munged.credential(b"for the batch system")) == -errno.EACCES
    assert status(b"x" * 5000) == -errno.EACCES
    target.restart()
    assert status(second) == -wire.ECHALLENGE


def test_a_client_with_another_key_is_told_why(target):
    with running_munged() as stranger:
        refused = target.run(["ls", "/bb"], env={"BBIO_MUNGE_SOCKET": stranger.socket}, check=False)
    assert refused.returncode != 0
    assert "same key" in refused.stderr


def test_a_target_does_not_start_without_its_munged(make_target, scratch):
    target = make_target("--auth", "munge", "--munge-socket", scratch / "none", start=False)
    assert target.spawn().wait(check=False).returncode == 1
    assert "start munged" in target.log


def test_targets_work_for_each_other_by_their_key_and_clients_by_munge(
    make_cluster, munged, ordinary_user, tmp_path
):
    (tmp_path / "key").touch(0o600)
    (tmp_path / "key").write_bytes(os.urandom(32))
    cluster = make_cluster(
        3, "--auth", "munge", "--munge-socket", munged.socket, "--cluster-key", tmp_path / "key"
    )
    script = """
        mkdir /bb/tree{1..8}
        head -c 6M /dev/zero | tr '\\0' x >/bb/tree1/striped
        truncate -s 5M /bb/tree1/striped
        tr -d x </bb/tree1/striped | wc -c
        stat -c %U /bb/tree* | uniq
    """
    done = cluster.run(script, env={"BBIO_MUNGE_SOCKET": munged.socket}, user=ordinary_user)
    assert done.stdout.split() == ["0", ordinary_user]
    assert all(each.status()["fabric_bytes"] > 0 for each in cluster)


@needs_root
def test_only_the_stager_may_stage_for_another_user_and_never_for_root(make_target, munged, scratch):
    options = ["--auth", "munge", "--munge-socket", munged.socket, "--backing", scratch, "--stager", "daemon"]
    target = make_target(*options)
    (scratch / "secret").write_text("secret")
    (scratch / "secret").chmod(0o600)
    os.chown(scratch / "secret", pwd.getpwnam("games").pw_uid, 0)

    def stage(asker, user):
        words = ["--munge-socket", munged.socket, "--user", user, "in", scratch / "secret", f"/bb/{asker}"]
        ended = target.bbstage(*words, user=asker, check=False)
        return ended.refusal if ended.returncode or ended.stderr else ""

    assert stage("daemon", "games") == stage("root", "games") == ""
    assert "--stager" in stage("bin", "games")
    assert "--stager" in stage("daemon", "root")
    assert "Permission denied" in stage("daemon", "bin")
    assert "Permission denied" in stage("root", "root")
