"""JSON-RPC 2.0 over an SPDK application's socket."""

import json
import socket
from typing import Any

DEFAULT_SOCKET = "/var/tmp/spdk.sock"


class Error(Exception):
    """A failure whose text is one line for a person."""


class Unreachable(Error):
    """No answer came."""


class RpcError(Error):
    """The application answered with an error."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


METHOD_NOT_FOUND = -32601

_REMEDIES = {
    FileNotFoundError: "there is no such socket; start bbtarget, or name its RPC socket with -s",
    ConnectionRefusedError: "nothing listens there; start bbtarget, or name its RPC socket with -s",
    PermissionError: "permission denied; run as the user that started the target",
}


class Client:
    """Connects anew for each call, so it outlasts a restart and can be shared by threads."""

    def __init__(self, path: str, timeout_sec: float = 30) -> None:
        self.path = path
        self.timeout_sec = timeout_sec

    def call(self, method: str, params: dict[str, Any] | None = None) -> Any:
        request: dict[str, Any] = {"jsonrpc": "2.0", "id": 1, "method": method}
        # SPDK's methods that take no parameters refuse even an empty object.
        if params:
            request["params"] = params
        try:
            reply = self._exchange(json.dumps(request).encode())
        except TimeoutError:
            raise Unreachable(
                f"{self.path} did not answer {method} in {self.timeout_sec:g} s; is the target stopped?"
            ) from None
        except OSError as error:
            cause = _REMEDIES.get(type(error), error.strerror or str(error))
            raise Unreachable(f"cannot reach a target at {self.path}: {cause}") from None
        match reply:
            case {"error": {"code": int(code)}} if code == METHOD_NOT_FOUND:
                remedy = "bbctl call rpc_get_methods lists those it has"
                raise RpcError(code, f"{self.path} has no method {method}; {remedy}")
            case {"error": {"code": int(code), "message": str(message)}}:
                raise RpcError(code, message)
            case {"result": result}:
                return result
        raise Unreachable(f"{self.path} does not speak JSON-RPC; name a target's RPC socket with -s")

    def _exchange(self, request: bytes) -> Any:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(self.timeout_sec)
            connection.connect(self.path)
            connection.sendall(request, socket.MSG_NOSIGNAL)
            # SPDK ends each reply with its only newline.
            with connection.makefile("rb") as stream:
                line = stream.readline()
        if not line.endswith(b"\n"):
            raise Unreachable(f"{self.path} closed the connection without an answer; see the target's log")
        try:
            return json.loads(line)
        except ValueError:
            return None
