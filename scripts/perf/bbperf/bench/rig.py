"""The settings and the servers of one run of the benchmark."""

import signal
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar, cast

from ..build import Build
from ..process import Process


class Server(Protocol):
    """A `with` block starts it and ends it."""

    @property
    def process(self) -> Process: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, kind: Any, error: Any, trace: Any, /) -> bool | None: ...


A = TypeVar("A", bound=Server)


@dataclass
class Rig(ExitStack):
    """The settings of a run, and its servers, which last until its `with` block ends."""

    build: Build
    target_cpu: int
    client_cpu: int
    seconds: int
    warm_up_seconds: int
    working_set_bytes: int
    target_options: Sequence[str]
    fio_options: Mapping[str, str]
    disk: Path
    _servers: dict[Hashable, Server] = field(default_factory=dict)

    def __post_init__(self) -> None:
        ExitStack.__init__(self)

    def freeze_servers(self, but: Hashable = None) -> None:
        for key, server in self._servers.items():
            server.process.signal(signal.SIGCONT if key == but else signal.SIGSTOP)

    def server(self, key: Hashable, make: Callable[[], A]) -> A:
        """The server known by `key`, started on first use. The others would spin on its core: they freeze."""
        self.freeze_servers(but=key)
        if key not in self._servers:
            self._servers[key] = self.enter_context(make())
        return cast(A, self._servers[key])
