"""The control socket's records, written from doc/protocol.md alone."""

import random
import socket
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from .target import Target

MAGIC = int.from_bytes(b"bbtarget", "little")
VERSION = 2
HELLO, STAT, MKDIR, MKNOD = 1, 5, 9, 32
MUNGE = 2
ELOCAL = 1007
ROOT = (0, 0, 0)

REQUEST = struct.Struct("<IHHII3QQQQ4I")
REPLY = struct.Struct("<IIhHIQ")


class Reply(NamedTuple):
    tag: int
    status: int
    checksum: int
    value: int
    payload: bytes


def record(
    op: int,
    payload: bytes = b"",
    *,
    flags: int = 0,
    tag: int = 1,
    checksum: int = 0,
    file: Sequence[int] = ROOT,
    offset: int = 0,
    size: int = 0,
    token: int | None = None,
    arg: Sequence[int] = (),
) -> bytes:
    token = token or random.getrandbits(63) + 1
    length = REQUEST.size + len(payload)
    header = REQUEST.pack(
        length, op, flags, tag, checksum, *file, offset, size, token, *(*arg, 0, 0, 0, 0)[:4]
    )
    return header + payload + bytes(-length % 8)


def hello(
    version: int = VERSION,
    job: bytes = b"wire",
    uid: int = 0,
    key: int = 0,
    parent_key: int = 0,
    credential: bytes = b"",
    listener_port: int = 0,
) -> bytes:
    """`listener_port` is where the target is to probe for the process, on loopback."""
    host = socket.inet_pton(socket.AF_INET6, "::ffff:127.0.0.1") if listener_port else b""
    flags = MUNGE if credential else 0
    arguments = struct.pack(
        "<3Q4I128s128s32x2I8x", key, parent_key, 0, flags, uid, uid, 1, job, b"", uid, uid
    )
    arguments += struct.pack("<16sH6x", host, listener_port)
    return record(HELLO, arguments + credential, offset=MAGIC, size=version)


def connect(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=60)


def connect_local(number: int) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(60)
    connection.connect(f"\0bbtarget-{number:016x}")
    return connection


class Session:
    """`greeting` is for hello(). Only a target with --auth none believes its `uid`."""

    def __init__(self, target: Target, **greeting: Any) -> None:
        self.welcome = self._greet(connect(target.address), hello(**greeting))
        if self.welcome is not None and self.welcome.status == -ELOCAL:
            self.__exit__()
            self.welcome = self._greet(connect_local(self.welcome.value), hello(**greeting))

    def _greet(self, connection: socket.socket, greeting: bytes) -> Reply | None:
        self.socket = connection
        self.stream = connection.makefile("rb")
        connection.sendall(greeting)
        return self.receive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stream.close()
        self.socket.close()

    @property
    def fabric_address(self) -> str:
        """HOST:PORT of the tcp provider's listener."""
        assert self.welcome is not None
        port, host = struct.unpack_from(">H4s", self.welcome.payload, 40 + 72 + 2)
        return f"{socket.inet_ntoa(host)}:{port}"

    def receive(self) -> Reply | None:
        """None if the target has closed the socket."""
        try:
            header = self.stream.read(REPLY.size)
        except ConnectionResetError:
            return None
        if not header:
            return None
        length, tag, status, _, checksum, value = REPLY.unpack(header)
        payload = self.stream.read(length - REPLY.size + -length % 8)[: length - REPLY.size]
        return Reply(tag, status, checksum, value, payload)

    def call(self, *what: Any, **how: Any) -> Reply | None:
        self.socket.sendall(record(*what, **how))
        return self.receive()
