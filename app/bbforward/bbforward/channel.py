"""Lines of JSON between a command and the processes that it has started on other nodes."""

import contextlib
import json
import os
import socket
from typing import Any

SECRET_VARIABLE = "BBFORWARD_SECRET"

Message = dict[str, Any]


class Failure(Exception):
    """Its text is for the user."""


class Channel:
    """`name` is the other end, for messages."""

    def __init__(self, connection: socket.socket, name: str) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # So that a node that dies is noticed within a minute.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 15)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
        self.connection = connection
        self.name = name
        self._lines = connection.makefile("rb")

    def send(self, message: Message) -> None:
        try:
            self.connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)
        except OSError as error:
            raise Failure(f"lost {self.name}: {error.strerror}") from None

    def receive(self, max_bytes: int = -1) -> Message | None:
        """None once the other end has gone, or has said something that is no message."""
        with contextlib.suppress(OSError, ValueError):
            if isinstance(message := json.loads(self._lines.readline(max_bytes)), dict):
                return message
        return None

    def answer(self) -> Message:
        """The reply to what was sent last."""
        message = self.receive()
        if message is None:
            raise Failure(f"lost {self.name}")
        if "error" in message:
            raise Failure(f"{self.name}: {message['error']}")
        return message

    def ask(self, do: str, **arguments: Any) -> Message:
        self.send({"do": do, **arguments})
        return self.answer()

    def close(self) -> None:
        self._lines.close()
        self.connection.close()


def call_back(address: str, **greeting: Any) -> Channel:
    """Connects to the command that started this process."""
    host, _, port = address.rpartition(":")
    try:
        connection = socket.create_connection((host, int(port)), timeout=60)
    except OSError as error:
        raise Failure(
            f"{socket.gethostname()} cannot reach {address}: {error}; name the cluster's network "
            "with --interface"
        ) from None
    connection.settimeout(None)
    channel = Channel(connection, address)
    channel.send({"secret": os.environ.get(SECRET_VARIABLE, ""), **greeting})
    return channel
