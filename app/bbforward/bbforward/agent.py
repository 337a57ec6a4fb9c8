"""Runs on each node: starts targets and other processes, and ends them when its caller has gone."""

import contextlib
import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bbctl import rpc

from . import launchers, network
from .channel import Failure, Message, call_back

START_TIMEOUT_SEC = 300
STOP_TIMEOUT_SEC = 20

_PR_SET_PDEATHSIG = 1


def program() -> Path:
    """This command, which has the same path on every node, and bbtarget beside it."""
    return Path(sys.argv[0]).resolve()


def _start(command: list[str], env: dict[str, str], **how: Any) -> subprocess.Popen[bytes]:
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        command,
        env={**os.environ, **env},
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        **how,
    )


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
    try:
        process.wait(STOP_TIMEOUT_SEC)
    except subprocess.TimeoutExpired:
        process.kill()


class _Target:
    def __init__(self, host: str) -> None:
        # Bound and not listening, this keeps the port for the target, whose peers are told of it beforehand.
        self._port_holder = socket.socket()
        self._port_holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._port_holder.bind((host, 0))
        self.address = f"{host}:{self._port_holder.getsockname()[1]}"
        # A batch system's TMPDIR may be too long for a socket's name.
        self.directory = Path(
            tempfile.mkdtemp(prefix="bb-", dir=None if len(tempfile.gettempdir()) < 64 else "/tmp")
        )
        self.client = rpc.Client(str(self.directory / "rpc.sock"))
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, words: list[str], files: dict[str, str], cores: list[int]) -> None:
        for name, text in files.items():
            (self.directory / name).touch(0o600)
            (self.directory / name).write_text(text)
        command = [str(program().with_name("bbtarget")), "--listen", self.address, "-r", self.client.path]
        command += ["--disable-cpumask-locks", "-m", f"[{','.join(map(str, cores))}]", *words]
        with open(self.directory / "log", "wb") as log:
            env = {"RUNTIME_DIRECTORY": str(self.directory)}
            self.process = _start(command, env, cwd=self.directory, stdout=log, stderr=log)

    def check(self) -> None:
        if self.process is not None and self.process.poll() is not None:
            log = (self.directory / "log").read_text(errors="replace")[-2000:].strip()
            raise Failure(log or f"bbtarget ended with status {self.process.returncode}")

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SEC
        while time.monotonic() < deadline:
            self.check()
            with contextlib.suppress(rpc.Error):
                if self.client.call("bbtarget_get_status")["ready"]:
                    return
            time.sleep(0.02)
        raise Failure(f"bbtarget was not ready in {START_TIMEOUT_SEC} s")

    def stop(self) -> None:
        if self.process is not None:
            _end(self.process)
        self._port_holder.close()
        shutil.rmtree(self.directory, ignore_errors=True)


class _Agent:
    """Each do_ method is a request."""

    def __init__(self) -> None:
        self.targets: dict[str, _Target] = {}
        self.others: list[subprocess.Popen[bytes]] = []
        self.cores = sorted(os.sched_getaffinity(0))

    def do_reserve(self, interface: str | None) -> Message:
        target = _Target(network.own_address(interface))
        self.targets[target.address] = target
        return {"address": target.address}

    def do_start(self, address: str, words: list[str], files: dict[str, str], reactors: int) -> Message:
        if reactors > len(self.cores):
            raise Failure(f"the job has {len(self.cores)} cores here, too few for {reactors} reactors")
        self.targets[address].start(words, files, sorted(self.cores[:reactors]))
        self.cores = self.cores[reactors:] + self.cores[:reactors]
        return {}

    def do_wait(self, address: str) -> Message:
        self.targets[address].wait_until_ready()
        return {}

    def do_rpc(self, address: str, method: str, params: Message) -> Message:
        self.targets[address].check()
        return {"result": self.targets[address].client.call(method, params)}

    def do_stop(self, address: str) -> Message:
        self.targets.pop(address).stop()
        return {}

    def do_spawn(self, words: list[str], env: dict[str, str]) -> Message:
        """Starts this command again."""
        self.others = [other for other in self.others if other.poll() is None]
        self.others.append(_start([sys.executable, "-I", "-S", str(program()), *words], env))
        return {}

    def close(self) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        for other in self.others:
            _end(other)
        for target in self.targets.values():
            target.stop()


def serve(caller: str) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    # A batch system warns every step of a job with these. The targets inherit this too.
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    rank, count = launchers.own_place()
    host = socket.gethostname().partition(".")[0]
    name = os.environ.get("SLURMD_NODENAME", host) if "SLURM_STEP_NUM_TASKS" in os.environ else host
    with contextlib.closing(_Agent()) as agent:
        channel = call_back(caller, rank=rank, count=count, host=host, name=name, cores=len(agent.cores))
        while (request := channel.receive()) is not None:
            try:
                channel.send(getattr(agent, f"do_{request.pop('do')}")(**request))
            except (Failure, rpc.Error, OSError) as error:
                channel.send({"error": str(error)})
