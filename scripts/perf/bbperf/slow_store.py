"""A backing file system that can be slow, full or hung: another target, mounted through FUSE."""

import contextlib
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from .build import Build
from .process import Command, Process, run, wait_until
from .target import Target


def why_no_fuse() -> str | None:
    """Asks the system, not bbmount."""
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        return str(error)
    if os.geteuid() == 0:
        return (
            None if run(["unshare", "--mount", "true"], check=False).returncode == 0 else "root may not mount"
        )
    return None if os.stat(shutil.which("fusermount3") or "/").st_mode & 0o4000 else "no set-uid fusermount3"


class SlowStore:
    """`path` is the mount. `target.run()` reaches the same files under /bb, even while the mount hangs."""

    def __init__(
        self, build: Build, size: str = "256M", speed: str = "100GiB/s", cpu: int | None = None
    ) -> None:
        cores = None if cpu is None else [cpu]
        self.target = Target(
            build, "--device-speed", speed, devices=[f"ram:{size}"], idle="sleep", cores=cores
        )
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self.target)
            self.path = Path(tempfile.mkdtemp(prefix="bb-store-")).resolve()
            cleanup.callback(self._unmount)
            command: Command = [
                self.target.build.bbmount,
                "--foreground",
                "--servers",
                self.target.address,
                self.path,
            ]
            self._daemon = cleanup.enter_context(Process(command))
            wait_until(lambda: self._is_mounted() or self._daemon.returncode is not None, "the mount")
            if self._daemon.returncode is not None:
                raise self._daemon.failure("did not mount")
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _is_mounted(self) -> bool:
        return f" {self.path} " in Path("/proc/self/mountinfo").read_text()

    def _unmount(self) -> None:
        if self._is_mounted():
            run(["fusermount3", "-u", "-z", self.path])
        self.path.rmdir()

    def set_speed(self, speed: str) -> None:
        self.target.rpc("bbtarget_set_device_speed", speed=speed)

    @contextlib.contextmanager
    def hung(self) -> Iterator[None]:
        """Every call on the mount waits until the block ends."""
        self._daemon.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._daemon.signal(signal.SIGCONT)
