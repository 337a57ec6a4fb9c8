"""Client processes across nodes, which take each step together."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from bbforward.allocation import Allocation, Node
from bbforward.channel import Message


@dataclass(frozen=True)
class Seat:
    """Clients that share a node and its variables."""

    node: Node
    env: Mapping[str, str]
    processes: int = 1


@dataclass(frozen=True)
class Outcome:
    seconds: float  # from before the first client was told until the last had answered
    answers: list[Message]  # by rank, each with that client's own `seconds`


class WorkerPool:
    def __init__(self, allocation: Allocation, seats: Sequence[Seat]) -> None:
        self.hosts: list[str] = []
        for seat in seats:
            words = ["--client", allocation.address, str(len(self.hosts)), str(seat.processes)]
            seat.node.channel.ask("spawn", words=words, env=dict(seat.env))
            self.hosts += [seat.node.name] * seat.processes
        self.size = len(self.hosts)
        self._channels = [channel for _, channel in allocation.take_calls(lambda _: self.size)]
        for rank, channel in enumerate(self._channels):
            channel.name = f"client {rank} on {self.hosts[rank]}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for channel in self._channels:
            channel.close()

    def step(self, do: str, arguments_of: Callable[[int], Message]) -> Outcome:
        steps = [{"do": do, **arguments_of(rank)} for rank in range(self.size)]
        started = time.monotonic()
        for channel, step in zip(self._channels, steps, strict=True):
            channel.send(step)
        answers = [channel.answer() for channel in self._channels]
        return Outcome(time.monotonic() - started, answers)

    def on_paths(self, do: str, paths: Sequence[str]) -> Outcome:
        return self.step(do, lambda rank: {"path": paths[rank]})

    def prepare(self, size: int) -> None:
        self.step("prepare", lambda _: {"size": size})

    def warm_up(self, directory: str, size: int) -> None:
        """Makes the connections, so that what is timed does not."""
        paths = [f"{directory}/warm-up-{rank}" for rank in range(self.size)]
        self.prepare(size)
        self.on_paths("mkdir", [directory] * self.size)
        self.on_paths("open", paths)
        write = {"writes": True, "first": 0, "stride": 0, "size": size, "count": 1}
        self.step("transfer", lambda rank: {"path": paths[rank], **write})
        self.on_paths("remove", paths)

    def clear_up(self) -> None:
        self.step("clear_up", lambda _: {})
