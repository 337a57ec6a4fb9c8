"""
What a client that misbehaves costs a job that does not, on a device that is slowed to 400 MiB/s.

A flood is a job like any other, and is due half of the target. The others are due nothing.
"""

import os
import random
import signal
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from socket import socket
from threading import Event

from .. import wire
from ..fio import Fio, Options
from ..process import wait_until
from ..target import Target
from .comparison import Comparison
from .rig import Rig

MIB = 1 << 20
LOAD: Options = {"size": "32m", "rw": "write", "bs": "1m", "time_based": 1, "runtime": "1h", "thread": 1}
CONNECTION_PAUSE_SECONDS = 0.002
HALF_OPEN_MAX = 500
FLOOD_DEPTH = 1000

Nuisance = Callable[[Rig, Target], AbstractContextManager[object]]


def addresses_of(target: Target) -> list[str]:
    with wire.Session(target) as session:
        return [target.address, session.fabric_address]


def garbage(target: Target, stop: Event) -> None:
    addresses = addresses_of(target)
    while not stop.wait(CONNECTION_PAUSE_SECONDS):
        with wire.connect(random.choice(addresses)) as stranger, suppress(ConnectionError):
            stranger.sendall(random.randbytes(4096))


def half_handshakes(target: Target, stop: Event) -> None:
    # The second announces 200 bytes of greeting to the tcp provider, and sends none.
    halves = [wire.hello()[:100], struct.pack(">BBH", 3, 0, 200).ljust(32, b"\0")]
    ways = list(zip(addresses_of(target), halves, strict=True))
    strangers: deque[socket] = deque()
    try:
        while not stop.wait(CONNECTION_PAUSE_SECONDS):
            address, half = random.choice(ways)
            strangers.append(wire.connect(address))
            strangers[-1].sendall(half)
            if len(strangers) > HALF_OPEN_MAX:
                strangers.popleft().close()
    finally:
        for stranger in strangers:
            stranger.close()


def flood(target: Target, stop: Event) -> None:
    burst = wire.record(wire.STAT, b"/none\0") * FLOOD_DEPTH
    with wire.Session(target, job=b"flood") as session:
        while not stop.is_set():
            session.socket.sendall(burst)
            if len(session.stream.read(wire.REPLY.size * FLOOD_DEPTH)) < wire.REPLY.size * FLOOD_DEPTH:
                raise OSError("the flood was cut off")


@contextmanager
def in_thread(pester: Callable[[Target, Event], None], rig: Rig, target: Target) -> Iterator[None]:
    stop = Event()
    with ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, [rig.client_cpu])) as pool:
        pestering = pool.submit(pester, target, stop)
        try:
            yield
        finally:
            stop.set()
        pestering.result()


def written(target: Target, job: str) -> tuple[int, int]:
    """With the time on the target's clock, in microseconds."""
    counters = target.jobs().get(job, {})
    return counters.get("write_bytes", 0), counters.get("clock_us", 0)


@contextmanager
def writing(rig: Rig, target: Target, job: str, depth: int) -> Iterator[Fio]:
    before = written(target, job)[0]
    load = {**LOAD, "filename": f"/bb/{job}", "iodepth": depth, "bb_job_id": job}
    with target.start_fio(load, cpu=rig.client_cpu) as fio:
        wait_until(lambda: written(target, job)[0] > before + 8 * MIB, f"job {job} to start")
        yield fio


@contextmanager
def struck(number: int, rig: Rig, target: Target) -> Iterator[None]:
    with writing(rig, target, "struck", depth=64) as fio:
        fio.signal(number)
        yield


def mib_per_sec(nuisance: Nuisance, rig: Rig) -> float:
    options = ["--device-speed", "400MiB/s", *rig.target_options]
    target = rig.server("nuisances", lambda: Target(rig.build, *options, cores=[rig.target_cpu]))
    with ExitStack() as running:
        running.enter_context(writing(rig, target, "bystander", depth=16))
        time.sleep(rig.warm_up_seconds)
        running.enter_context(nuisance(rig, target))
        first_bytes, first_us = written(target, "bystander")
        time.sleep(rig.seconds)
        last_bytes, last_us = written(target, "bystander")
    return (last_bytes - first_bytes) / MIB / (last_us - first_us) * 1e6


def _beside(name: str, title: str, nuisance: Nuisance, goal: float = 0.9) -> Comparison:
    alone = partial(mib_per_sec, lambda rig, target: nullcontext())
    ours = partial(mib_per_sec, nuisance)
    return Comparison(
        f"nuisance-{name}", f"a job beside {title}", "MiB/s", ours, alone, "the job alone", goal
    )


COMPARISONS = [
    _beside("garbage", "garbage", partial(in_thread, garbage)),
    _beside("half", "half handshakes", partial(in_thread, half_handshakes)),
    _beside("flood", "a flood of stats", partial(in_thread, flood), goal=0.45),
    _beside("stopped", "a stopped client", partial(struck, signal.SIGSTOP)),
    _beside("killed", "a killed client", partial(struck, signal.SIGKILL)),
]
