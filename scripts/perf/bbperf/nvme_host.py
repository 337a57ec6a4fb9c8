"""Just enough of an NVMe/TCP host to send any command at any moment: one admin queue and one I/O queue."""

import contextlib
import socket
import struct
from collections.abc import Mapping, Sequence
from typing import Any

# What `bbctl --json export` prints, or at least its address, port, nqn and host.
Export = Mapping[str, Any]

BLOCK = 4096
FLUSH, WRITE, READ, COMPARE, WRITE_ZEROES, DATASET = 0x00, 0x01, 0x02, 0x05, 0x08, 0x09
ABORT, KEEP_ALIVE, FABRICS = 0x08, 0x18, 0x7F
# Statuses, as type << 8 | code.
ABORTED, CAPACITY_EXCEEDED, INVALID_HOST = 0x007, 0x081, 0x184

_COMMAND, _RESPONSE, _HOST_DATA, _TARGET_DATA, _READY = 4, 5, 6, 7, 9
_LAST, _SUCCESS = 4, 8
_CONFIGURATION = 0x14
_ENABLED = 1 | 6 << 16 | 4 << 20


class Refused(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(f"status {status:#x}")
        self.status = status


class Queue:
    def __init__(self, export: Export, number: int, controller: int, depth: int) -> None:
        self.socket = socket.create_connection((export["address"], export["port"]), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = self.socket.makefile("rb")
        self.last_id = 0
        # By command: its data each way, and its status and result.
        self.outgoing: dict[int, bytes] = {}
        self.incoming: dict[int, bytes] = {}
        self.ended: dict[int, tuple[int, int]] = {}
        self.socket.sendall(struct.pack("<BBBBI120x", 0, 0, 128, 0, 128))
        self.stream.read(128)
        names = struct.pack(
            "<16sH238x256s256s256x", b"h", controller, export["nqn"].encode(), export["host"].encode()
        )
        try:
            self.controller = self.call(FABRICS, 1, (number << 16, depth - 1), names, inline=True) & 0xFFFF
        except Refused:
            self.close()
            raise

    def close(self) -> None:
        self.stream.close()
        self.socket.close()

    def submit(
        self,
        opcode: int,
        namespace: int,
        words: Sequence[int] = (),
        data: bytes = b"",
        length: int = 0,
        inline: bool = False,
    ) -> int:
        """Returns the command's id. `words` start at the tenth."""
        self.last_id = self.last_id % 0xFFFE + 1
        place = struct.pack("<QI3xB", 0, length or len(data), 0x01 if inline else 0x5A)
        command = struct.pack("<BBHI16x", opcode, 0x40, self.last_id, namespace) + place
        command += struct.pack("<6I", *words, *[0] * (6 - len(words)))
        carried = data if inline else b""
        header = struct.pack("<BBBBI", _COMMAND, 0, 72, 72 if inline else 0, 72 + len(carried))
        self.outgoing[self.last_id], self.incoming[self.last_id] = data, b""
        self.ended.pop(self.last_id, None)
        self.socket.sendall(header + command + carried)
        return self.last_id

    def receive(self) -> None:
        header = self.stream.read(8)
        if len(header) < 8:
            raise ConnectionResetError
        kind, flags, _, data_offset, length = struct.unpack("<BBBBI", header)
        pdu = header + self.stream.read(length - 8)
        command, tag, offset, size = struct.unpack_from("<HHII", pdu, 8)
        if kind == _RESPONSE:
            result, command, status = struct.unpack_from("<I8xHH", pdu, 8)
            self.ended[command] = (status >> 1 & 0x7FF, result)
        elif kind == _TARGET_DATA:
            self.incoming[command] += pdu[data_offset:]
            if flags & _SUCCESS:
                self.ended[command] = (0, 0)
        else:
            assert kind == _READY
            head = struct.pack(
                "<BBBBIHHII4x", _HOST_DATA, _LAST, 24, 24, 24 + size, command, tag, offset, size
            )
            self.socket.sendall(head + self.outgoing[command][offset : offset + size])

    def status(self, command: int) -> int:
        """Waits for it."""
        while command not in self.ended:
            self.receive()
        return self.ended[command][0]

    def call(self, *arguments: Any, **how: Any) -> int:
        command = self.submit(*arguments, **how)
        if status := self.status(command):
            raise Refused(status)
        return self.ended[command][1]


class Host(contextlib.ExitStack):
    """Offsets and sizes are in bytes."""

    def __init__(self, export: Export, depth: int = 64) -> None:
        super().__init__()
        self.admin = self.enter_context(contextlib.closing(Queue(export, 0, 0xFFFF, 32)))
        self.configure(_ENABLED)
        self.io = self.enter_context(contextlib.closing(Queue(export, 1, self.admin.controller, depth)))

    def configure(self, value: int) -> None:
        self.admin.call(FABRICS, 0, (0, _CONFIGURATION, value))

    def keep_alive(self) -> None:
        self.admin.call(KEEP_ALIVE, 0)

    def abort(self, command: int) -> bool:
        """Whether it was."""
        return self.admin.call(ABORT, 0, (command << 16 | 1,)) & 1 == 0

    def reset(self) -> None:
        """Disables the controller. The target resets the namespace if commands are left after 10 s."""
        self.configure(_ENABLED & ~1)

    def start(self, opcode: int, offset: int, size: int, data: bytes = b"") -> int:
        words = (offset // BLOCK, 0, size // BLOCK - 1)
        return self.io.submit(opcode, 1, words, data, size if opcode == READ else 0)

    def _do(self, *arguments: Any) -> bytes:
        command = self.start(*arguments)
        if status := self.io.status(command):
            raise Refused(status)
        del self.io.outgoing[command]
        return self.io.incoming.pop(command)

    def read(self, offset: int, size: int) -> bytes:
        return self._do(READ, offset, size)

    def write(self, offset: int, data: bytes) -> None:
        self._do(WRITE, offset, len(data), data)

    def compare(self, offset: int, data: bytes) -> None:
        self._do(COMPARE, offset, len(data), data)

    def write_zeroes(self, offset: int, size: int) -> None:
        self._do(WRITE_ZEROES, offset, size)

    def unmap(self, offset: int, size: int) -> None:
        self.io.call(DATASET, 1, (0, 4), struct.pack("<IIQ", 0, size // BLOCK, offset // BLOCK))

    def flush(self) -> None:
        self.io.call(FLUSH, 1)
