"""A client process: makes the POSIX calls that it is told to, and times them."""

import contextlib
import fcntl
import mmap
import os
import random
import signal
import sys
import time

from bbforward.channel import Channel, Failure, Message, call_back

# A file's bytes repeat with this period: whole blocks for O_DIRECT, and a prime number of them so that data
# in the wrong place shows. Any layout can so check what any other wrote.
PERIOD_BYTES = 251 * 4096


class Client:
    """Each do_ method is a step."""

    def __init__(self) -> None:
        self.files: dict[str, int] = {}
        self.directory: str | None = None
        self.period = random.Random(0).randbytes(PERIOD_BYTES)
        self.source = self.sink = memoryview(b"")

    def do_prepare(self, size: int) -> Message:
        """Makes buffers for requests of up to `size`."""
        if len(self.sink) < size:
            source = mmap.mmap(-1, (size // PERIOD_BYTES + 2) * PERIOD_BYTES)
            while source.tell() < len(source):
                source.write(self.period)
            self.source, self.sink = memoryview(source), memoryview(mmap.mmap(-1, size))
        return {}

    def do_mkdir(self, path: str) -> Message:
        os.makedirs(path, exist_ok=True)
        self.directory = path
        return {}

    def do_clear_up(self) -> Message:
        """Removes the files that are open. The last client to do so removes their directory."""
        for path in list(self.files):
            self.do_remove(path)
        directory, self.directory = self.directory, None
        if directory is not None:
            with contextlib.suppress(OSError):
                os.rmdir(directory)
        return {}

    def do_open(self, path: str) -> Message:
        if path not in self.files:
            self.files[path] = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        return {}

    def do_close(self, path: str) -> Message:
        if path in self.files:
            os.close(self.files.pop(path))
        return {}

    def do_remove(self, path: str) -> Message:
        self.do_close(path)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        return {}

    def _write(self, fd: int, offset: int, size: int, _: bool) -> None:
        data = self.source[offset % PERIOD_BYTES :][:size]
        while data:
            data = data[os.pwrite(fd, data, offset + size - len(data)) :]

    def _read(self, fd: int, offset: int, size: int, validate: bool) -> None:
        data = self.sink[:size]
        if os.preadv(fd, [data], offset) < size:
            raise Failure(f"it ends before byte {offset + size}")
        if validate and bytes(data) != bytes(self.source[offset % PERIOD_BYTES :][:size]):
            raise Failure(f"the {size} bytes at {offset} are not those that were written")

    def do_transfer(
        self,
        path: str,
        writes: bool,
        first: int,
        stride: int,
        size: int,
        count: int,
        direct: bool = False,
        validate: bool = False,
        stone_wall_sec: float = 0,
        sync: bool = False,
    ) -> Message:
        fd = self.files[path]
        move = self._write if writes else self._read
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_DIRECT if direct else 0)
        made = 0
        deadline = time.monotonic() + stone_wall_sec
        while made < count and not (made and stone_wall_sec and time.monotonic() > deadline):
            move(fd, first + made * stride, size, validate)
            made += 1
        if sync:
            os.fsync(fd)
        return {"bytes": made * size}


def _take_steps(client: Client, channel: Channel) -> None:
    while (step := channel.receive()) is not None:
        started = time.monotonic()
        try:
            answer = getattr(client, f"do_{step.pop('do')}")(**step)
        except (Failure, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            answer = {"error": f"{step.get('path', 'its buffers')}: {cause}"}
        channel.send({**answer, "seconds": time.monotonic() - started})


def serve(caller: str, first_rank: int, count: int) -> None:
    """Becomes `count` processes."""
    rank = next((first_rank + index for index in range(1, count) if os.fork() == 0), first_rank)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    client = Client()
    channel = call_back(caller, rank=rank)
    try:
        # Whoever has gone away has its own reason to tell.
        with contextlib.suppress(Failure):
            _take_steps(client, channel)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with contextlib.suppress(OSError):
            client.do_clear_up()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
