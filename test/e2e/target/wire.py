"""A client written from doc/protocol.md alone, which speaks over the control socket."""

import random
import socket
import struct
from collections import namedtuple

MAGIC = int.from_bytes(b"bbtarget", "little")
HELLO, PING, OPEN, CLOSE, STAT = range(1, 6)
MKDIR, RENAME, ALLOCATE, READ, WRITE, APPEND, RESERVE = 9, 14, 18, 26, 27, 28, 29
RESENT = 4
READ_WRITE_CREATE = 7
ECHECKSUM = 1001
ECHALLENGE = 1002
MUNGE = 2
ROOT = (0, 0, 0)

REQUEST = struct.Struct("<IHHII3QQQQ4I")
REPLY = struct.Struct("<IIhHIQ")
Reply = namedtuple("Reply", "tag status checksum value payload")


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def checksum(data):
    """Of data that lies within one block."""
    return crc32c(struct.pack("<I", crc32c(data)))


def record(op, payload=b"", *, flags=0, tag=1, checksum=0, file=ROOT, offset=0, size=0, token=None, arg=()):
    token = token or random.getrandbits(63) + 1
    length = REQUEST.size + len(payload)
    header = REQUEST.pack(
        length, op, flags, tag, checksum, *file, offset, size, token, *(*arg, 0, 0, 0, 0)[:4]
    )
    return header + payload + bytes(-length % 8)


def hello(version=1, job=b"wire", uid=0, parent=(0, 0), credential=b""):
    arguments = struct.pack("<3Q4I128s128s", *parent, 0, MUNGE if credential else 0, uid, uid, 1, job, b"")
    return record(HELLO, arguments + credential, offset=MAGIC, size=version)


def connect(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=60)


class Wire:
    def __init__(self, target, **greeting):
        self.socket = connect(target.address)
        self.stream = self.socket.makefile("rb")
        self.socket.sendall(hello(**greeting))
        self.welcome = self.receive()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()
        self.socket.close()

    @property
    def fabric_address(self):
        """HOST:PORT of the tcp provider's listener."""
        port, host = struct.unpack_from(">H4s", self.welcome.payload, 32 + 72 + 2)
        return f"{socket.inet_ntoa(host)}:{port}"

    def receive(self):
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

    def call(self, *what, **how):
        self.socket.sendall(record(*what, **how))
        return self.receive()

    def open(self, path):
        reply = self.call(OPEN, path + b"\0", arg=(READ_WRITE_CREATE, 0o644))
        assert reply.status == 0
        return struct.unpack_from("<3Q", reply.payload)

    def write(self, file, data, op=WRITE, **how):
        return self.call(op, data, **{"file": file, "size": len(data), "checksum": checksum(data), **how})
