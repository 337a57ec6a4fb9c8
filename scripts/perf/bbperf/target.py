"""A bbtarget on loopback, and the ways in which clients reach it."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from .build import Build
from .fio import Fio, Options
from .ports import reserve_port
from .process import Command, Process, Word, cpus, run
from .spdk import Application


class Target(Application):
    """
    `options` are further words for its command line. They, `devices` and `cores` may be changed between runs.
    It keeps one port through all its runs. BB_ENDPOINT, if set, is its --endpoint.
    """

    # For all that this process starts. One that is given fewer `cores` gets more, even if they must repeat.
    least_reactors: ClassVar[int] = 1

    def __init__(
        self,
        build: Build,
        *options: Word,
        devices: Sequence[Word] = ("ram:256M",),
        idle: str = "spin",
        cores: Sequence[int] | None = None,
        user: str | None = None,
    ) -> None:
        super().__init__(cores, user)
        while len(self.cores) < self.least_reactors:
            self.cores = [*self.cores, min(cpus(), key=self.cores.count)]
        self.build = build
        self.options = list(options)
        self.devices = list(devices)
        self.idle = idle
        self._port = reserve_port()
        self.address = f"127.0.0.1:{self._port.getsockname()[1]}"

    def command(self) -> Command:
        devices = [word for device in self.devices for word in ("--device", device)]
        endpoint = ["--endpoint", name] if (name := os.environ.get("BB_ENDPOINT")) else []
        own = ["--listen", self.address, "--idle", self.idle, *endpoint]
        return [self.build.bbtarget, *own, *devices, *self.options, *self._one_poll_group()]

    def _one_poll_group(self) -> Command:
        """
        SPDK gives each reactor a thread for NVMe-oF. At a stop they all end at once, and each puts 1,024
        messages back into one DPDK ring, whose producers spin until it is their turn. If reactors share CPUs,
        each turn can then take a time slice, and the stop takes minutes. A single thread has no rival.
        """
        if self.least_reactors <= len(cpus()) or {"--json", "-c"} & set(self.options):
            return []
        call = {"method": "nvmf_set_config", "params": {"poll_groups_mask": "0x1"}}
        path = self.directory / "one-poll-group.json"
        path.write_text(json.dumps({"subsystems": [{"subsystem": "nvmf", "config": [call]}]}))
        path.chmod(0o644)
        return ["--json", path]

    def is_ready(self) -> bool:
        status = self.status()
        if status["ready"]:
            self.address = status["listen"]
        return bool(status["ready"])

    def close(self) -> None:
        super().close()
        self._port.close()

    def restart(self) -> Self:
        """Stops it cleanly if it runs, and starts it again."""
        if self.running:
            self.stop()
        return self.start()

    def status(self) -> dict[str, Any]:
        return dict(self.rpc("bbtarget_get_status"))

    def jobs(self) -> dict[str, dict[str, Any]]:
        """By id."""
        return {job["id"]: job for job in self.rpc("fairshare_get_jobs")}

    def bbctl(self, *words: Word, check: bool = True) -> Process:
        return run([self.build.bbctl, "-s", self.socket, *words], check=check)

    def bbstage(self, *words: Word, timeout: float = 120, check: bool = True, **how: Any) -> Process:
        """`how` is for Process."""
        return run([self.build.bbstage, *words], env=self.env(), timeout=timeout, check=check, **how)

    def env(self, **settings: Word) -> dict[str, Word]:
        """A client's variables: job_id="a" gives BBIO_JOB_ID=a."""
        return {
            f"BBIO_{name.upper()}": value for name, value in {"servers": self.address, **settings}.items()
        }

    def popen(self, command: Command | str, env: Mapping[str, Word] | None = None, **how: Any) -> Process:
        """Starts a command, or a bash script, under the preload. `how` is for Process."""
        if isinstance(command, str):
            command = ["bash", "-e", "-o", "pipefail", "-c", command]
        return Process(command, env={**self.env(), "LD_PRELOAD": self.build.preload, **(env or {})}, **how)

    def run(self, command: Command | str, timeout: float = 120, check: bool = True, **how: Any) -> Process:
        """As popen(), to its end."""
        with self.popen(command, **how) as process:
            return process.wait(timeout, check)

    def start_fio(self, *jobs: Options, env: Mapping[str, Word] | None = None, **how: Any) -> Fio:
        """Starts fio with our engine and a section for each of `jobs`. `how` is for Process."""
        engine = {"ioengine": f"external:{self.build.engine}"}
        return Fio(self.build, [{**engine, **job} for job in jobs], env={**self.env(), **(env or {})}, **how)

    def fio(self, *jobs: Options, timeout: float = 120, check: bool = True, **how: Any) -> Fio:
        """As start_fio(), to its end."""
        with self.start_fio(*jobs, **how) as fio:
            return fio.wait(timeout, check)
