"""Child processes that have a deadline and do not outlive this one."""

import contextlib
import os
import pwd
import select
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Self, TypeVar

T = TypeVar("T")
Word = str | int | Path
Command = Sequence[Word]

# A child must not pick up the caller's own target, job or preload.
_FOREIGN_PREFIXES = ("BBIO_", "SLURM_", "PBS_", "LSB_", "FLUX_", "LD_PRELOAD")

# The kernel kills a child when the thread that started it ends, so other threads go through this lasting one.
_spawner = ThreadPoolExecutor(max_workers=1)


class Failure(Exception):
    """Something that was started went wrong. The text says what, with its output."""


def cpus() -> list[int]:
    """The CPUs that this process may use."""
    return sorted(os.sched_getaffinity(0))


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Failure(f"waited {timeout:g} s for {what}")
        time.sleep(0.01)
    return value


def _launcher(env: Mapping[str, Word], user: str | None, cpu: int | None) -> list[str]:
    words = ["setpriv", "--pdeathsig=KILL"]
    if user is not None and (entry := pwd.getpwnam(user)).pw_uid != os.geteuid():
        words += [f"--reuid={entry.pw_uid}", f"--regid={entry.pw_gid}", "--clear-groups"]
    if cpu is not None:
        words += ["taskset", "-c", str(cpu)]
    # Last, so that a preload applies to the command alone. nohup and & pass ignored signals on.
    words += ["env", "--default-signal=HUP,INT,QUIT"]
    return [*words, *(f"{name}={value}" for name, value in env.items())]


def _sleep_until_end(child: int, seconds: float) -> None:
    """Popen.wait() looks only every 50 ms, which would show in what is timed. This needs Linux 5.3."""
    with contextlib.suppress(OSError), open(os.pidfd_open(child), "rb", buffering=0) as ended:
        waiter = select.poll()
        waiter.register(ended, select.POLLIN)
        waiter.poll(max(seconds, 0) * 1000)


def _descendants(pid: int) -> list[int]:
    found = []
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                for child in map(int, (task / "children").read_text().split()):
                    found += [child, *_descendants(child)]
    return found


def _stream() -> IO[bytes]:
    file = tempfile.TemporaryFile("a+b")  # noqa: SIM115
    # So that a child of another user can open it again as /dev/stdout.
    os.fchmod(file.fileno(), 0o666)
    return file


def _text(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")


class Process:
    """
    A running command. `env` is added to the environment. Its output goes to files without names, so it never
    waits for a reader. Leaving a `with` block kills it.
    """

    def __init__(
        self,
        command: Command,
        *,
        env: Mapping[str, Word] | None = None,
        user: str | None = None,
        cpu: int | None = None,
        cwd: Path | None = None,
        input: str | bytes = b"",
    ) -> None:
        self.command = [str(word) for word in command]
        self._out, self._err = _stream(), _stream()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_FOREIGN_PREFIXES)}
        with _stream() as stdin:
            stdin.write(input.encode() if isinstance(input, str) else input)
            stdin.seek(0)

            def spawn() -> subprocess.Popen[bytes]:
                return subprocess.Popen(
                    _launcher(env or {}, user, cpu) + self.command,
                    stdin=stdin,
                    stdout=self._out,
                    stderr=self._err,
                    env=inherited,
                    cwd=cwd,
                    # Not a session, which Linux would schedule apart, whatever the caller's niceness.
                    process_group=0,
                )

            on_main = threading.current_thread() is threading.main_thread()
            self._popen = spawn() if on_main else _spawner.submit(spawn).result()
        self.pid = self._popen.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def stdout(self) -> str:
        return _text(self._out)

    @property
    def stderr(self) -> str:
        return _text(self._err)

    @property
    def refusal(self) -> str:
        """The stderr of a command that should have failed. Fails if it has succeeded, or died of a signal."""
        if self.returncode is None or self.returncode <= 0:
            raise self.failure(f"should have exited with an error, and has the status {self.returncode}")
        return self.stderr

    @property
    def returncode(self) -> int | None:
        """None while it runs; the negative signal if one ended it."""
        return self._popen.poll()

    def failure(self, what: str) -> Failure:
        return Failure(
            f"{shlex.join(self.command)} {what}\n{self.stdout[-4000:]}{self.stderr[-4000:]}".rstrip()
        )

    def signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def wait(self, timeout: float = 120, check: bool = True) -> Self:
        """Kills it, and fails, if it outlasts `timeout`. With `check`, fails unless it exits with 0."""
        deadline = time.monotonic() + timeout
        if self.returncode is None:
            _sleep_until_end(self.pid, timeout)
        try:
            self._popen.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self.kill()
            raise self.failure(f"did not end in {timeout:g} s") from None
        if check and self.returncode != 0:
            raise self.failure(f"ended with status {self.returncode}")
        return self

    def kill(self) -> None:
        """Ends it at once, with its process group and with descendants that have left that, as fio's do."""
        if self.returncode is not None:
            return
        for pid in [-self.pid, *_descendants(self.pid)]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._popen.wait(60)


def run(
    command: Command,
    *,
    env: Mapping[str, Word] | None = None,
    user: str | None = None,
    cpu: int | None = None,
    cwd: Path | None = None,
    input: str | bytes = b"",
    timeout: float = 120,
    check: bool = True,
) -> Process:
    """Runs a command to its end."""
    with Process(command, env=env, user=user, cpu=cpu, cwd=cwd, input=input) as process:
        return process.wait(timeout, check)
