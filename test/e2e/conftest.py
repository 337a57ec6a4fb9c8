"""
Fixtures for tests of real processes. Target and Process, in scripts/perf/bbperf, say the rest.

    def test_it_survives(on_file, ordinary_user):
        target = on_file()                                       # make_target, with a lasting store
        target.run("echo hello >/bb/x")                          # bash, under the preload
        target.kill()                                            # kill -9
        target.restart()                                         # on the same port
        assert target.run(["cat", "/bb/x"], user=ordinary_user).stdout == "hello\\n"
        target.fio({"filename": "/bb/y", "rw": "write", "size": "1m"}).jobs[0].write.bytes
        target.rpc("fairshare_set_policy", policy="fifo")        # raises bbctl.rpc.RpcError
        target.bbctl("status").stdout

Every command has a timeout, and fails the test unless it exits with 0 or is given check=False.
One that must fail is read by `.refusal`, which is its stderr once its status has been checked.
bbperf.process has run() for a command without the preload, and wait_until().
"""

import contextlib
import os
import pwd
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from network import Network

from bbperf.build import Build
from bbperf.cluster import Cluster
from bbperf.process import cpus, run
from bbperf.target import Target

CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)

# Touching SPDK's default pool, of eight times as many, is a fifth of a start's work.
Target.spdk_options = ("--msg-mempool-size", "32767")

# `make e2e-reactors` sets it.
REACTORS = int(os.environ.get("BB_TEST_REACTORS") or 0)
Target.least_reactors = REACTORS or 1
# For each target that a test of the current file has left running: how many reactors have served requests.
_serving_reactors = []


def pytest_configure(config):
    config.pluginmanager.import_plugin("skips")
    if os.environ.get("BB_SANITIZED"):
        config.pluginmanager.import_plugin("sanitizers")


@pytest.fixture(scope="module", autouse=True)
def every_reactor_serves():
    """A file whose clients all kept to the first reactor would pass `make e2e-reactors` and show nothing."""
    _serving_reactors.clear()
    yield
    if REACTORS:
        assert max(_serving_reactors, default=0) >= REACTORS, "no target of this file used all its reactors"


@contextlib.contextmanager
def open_directory():
    with tempfile.TemporaryDirectory(prefix="bb-test-") as name:
        os.chmod(name, 0o1777)
        yield Path(name)


@pytest.fixture(scope="session")
def ordinary_user():
    """A name for `user=`: nobody if the suite runs as root, and otherwise the user who runs it."""
    return "nobody" if os.geteuid() == 0 else pwd.getpwuid(os.geteuid()).pw_name


@pytest.fixture(scope="session")
def build(ordinary_user):
    """The build that BB_BUILD names, or a copy of it if an ordinary user cannot get there, as under /root."""
    original = Build()
    if run(["test", "-r", original.bbtarget], user=ordinary_user, check=False).returncode == 0:
        yield original
        return
    with open_directory() as copy:
        ignore = shutil.ignore_patterns("obj", "unit")
        shutil.copytree(original.root, copy / "build", symlinks=True, ignore=ignore)
        run(["chmod", "-R", "a+rX", copy])
        yield Build(copy / "build")


@pytest.fixture
def scratch():
    """A local directory that, unlike tmp_path, every user can write to."""
    with open_directory() as path:
        yield path


@pytest.fixture(scope="session")
def own_network():
    """Words that give a command a network with only loopback, for mpiexec, which listens on every address."""
    as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    words = ["unshare", "--net", *as_user, "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]
    if run([*words, "true"], check=False).returncode != 0:
        pytest.skip("needs namespaces: no network namespace can be made here")
    return words


@pytest.fixture
def network():
    """Nodes that can be cut off or lose their power: see network.py."""
    if os.geteuid() != 0:
        pytest.skip("needs root: it joins network namespaces by a bridge")
    with contextlib.closing(Network()) as made:
        yield made


@pytest.fixture
def no_leak_check(monkeypatch):
    """The check at exit stops every thread first, and waits for ever for one that hangs in FUSE."""
    monkeypatch.setenv("ASAN_OPTIONS", os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0")


def count_serving_reactors(target):
    target.process.signal(signal.SIGCONT)
    reactors = target.rpc("bbtarget_get_reactors")
    assert len(reactors) >= REACTORS
    _serving_reactors.append(sum(each["requests"] > 0 for each in reactors))


def check_end(target):
    if target.running:
        if REACTORS:
            count_serving_reactors(target)
        target.stop()
    elif target.started and -target.process.returncode in CRASHES:
        raise target.process.failure("crashed")


@contextlib.contextmanager
def target_factory(build):
    targets = []

    def make(*options, start=True, reactors=1, idle="sleep", **how):
        available = cpus()
        how.setdefault("cores", [available[i % len(available)] for i in range(reactors)])
        target = Target(build, *options, idle=idle, **how)
        targets.append(target)
        cleanup.callback(target.close)
        return target.start() if start else target

    with contextlib.ExitStack() as cleanup:
        yield make
        for target in targets:
            check_end(target)


@pytest.fixture
def make_target(build):
    """
    make_target(*options, devices=["ram:256M"], reactors=1, idle="sleep", user=None, start=True): a Target.
    Afterwards each must stop cleanly on SIGTERM, and one that has crashed is an error.
    For a start that should fail: make_target(..., start=False).spawn().wait(check=False).
    """
    with target_factory(build) as make:
        yield make


@pytest.fixture
def on_file(make_target, scratch):
    """As make_target, with a store of 64 MiB in scratch / "device", which outlives a restart."""
    return lambda *options, **how: make_target("--size", "64M", *options, devices=[scratch / "device"], **how)


@pytest.fixture(scope="module")
def over_rdm():
    """Every target of the file has RDM endpoints, as every target at all does under BB_ENDPOINT=rdm."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BB_ENDPOINT", "rdm")
        yield


@contextlib.contextmanager
def cluster_factory(build):
    clusters = []

    def make(count, *options, start=True, **how):
        cluster = Cluster(build, count, *options, **how)
        clusters.append(cluster)
        cleanup.callback(cluster.close)
        return cluster.start() if start else cluster

    with contextlib.ExitStack() as cleanup:
        yield make
        for cluster in clusters:
            with ThreadPoolExecutor() as pool:
                list(pool.map(check_end, cluster))


@pytest.fixture
def make_cluster(build):
    """make_cluster(count, *options, devices=["ram:128M"], start=True): a Cluster, checked as targets are."""
    with cluster_factory(build) as make:
        yield make


class AsOne(Cluster):
    """Three targets in the place of one. Clients are given one that is not the root."""

    def __init__(self, build, size, *options, **settings):
        super().__init__(build, 3, *options, devices=[f"ram:{size // 3}M"])
        self.settings = settings

    @property
    def address(self):
        return self[1].address

    def env(self, **settings):
        return self[1].env(**{**self.settings, **settings})

    def popen(self, command, env=None, **how):
        return self[1].popen(command, {**self.env(), **(env or {})}, **how)

    def run(self, command, env=None, **how):
        return self[1].run(command, env={**self.env(), **(env or {})}, **how)

    def status(self):
        each = [target.status() for target in self]
        return {key: sum(one[key] for one in each) for key in ("open_files", "fabric_bytes", "control_bytes")}


class IoNode(Target):
    """It forwards to a directory of its own."""

    def __init__(self, build):
        super().__init__(build, devices=[], idle="sleep")
        (self.directory / "backing").mkdir()
        (self.directory / "backing").chmod(0o1777)
        self.options = ["--backing", self.directory / "backing"]

    def __iter__(self):
        return iter([self])


# What `target` and `shared_target` can be, besides one target, under the mark also_on.
STAND_INS = {
    "three targets": lambda build, size: AsOne(build, size),
    "narrow stripes over rdm": lambda build, size: AsOne(build, size, "--endpoint", "rdm", stripe_size="64K"),
    "an I/O node": lambda build, _: IoNode(build),
}


def pytest_collection_modifyitems(items):
    """Long files go first, or one worker would still be at them when the others have ended."""
    long = (
        "test_perf_scripts.py",
        "test_processes.py",
        "test_faults.py",
        "test_silent_nodes.py",
        "test_idle_holders.py",
        "test_kit.py",
    )
    items.sort(key=lambda item: item.path.name not in long)


def pytest_generate_tests(metafunc):
    kinds = [kind for mark in metafunc.definition.iter_markers("also_on") for kind in mark.args]
    for fixture in {"target", "shared_target"} & set(metafunc.fixturenames) if kinds else ():
        scope = "module" if fixture == "shared_target" else "function"
        metafunc.parametrize(fixture, ["alone", *kinds], indirect=True, scope=scope)


@contextlib.contextmanager
def target_of_kind(request, build, size):
    kind = getattr(request, "param", "alone")
    if kind == "alone":
        with target_factory(build) as make:
            yield make(devices=[f"ram:{size}M"])
    else:
        with STAND_INS[kind](build, size) as cluster:
            yield cluster
            for member in cluster:
                check_end(member)


@pytest.fixture
def target(request, build):
    """A new target on a RAM device."""
    with target_of_kind(request, build, 256) as made:
        yield made


@pytest.fixture(scope="module")
def shared_target(request, build):
    """One target on a RAM device for a whole file of tests, which then need names of their own."""
    with target_of_kind(request, build, 768) as made:
        yield made
