"""The address by which other nodes reach this one."""

import fcntl
import socket
import struct

from .channel import Failure

LOOPBACK = "lo"

_SIOCGIFADDR = 0x8915


def own_address(interface: str | None) -> str:
    """That of the interface, or else the one that this node's name stands for."""
    name = socket.gethostname()
    try:
        if interface is None:
            return socket.gethostbyname(name)
        with socket.socket() as probe:
            request = struct.pack("40s", interface.encode()[:15])
            return socket.inet_ntoa(fcntl.ioctl(probe, _SIOCGIFADDR, request)[20:24])
    except OSError as error:
        what = f'IPv4 address on "{interface}"' if interface else "address for its own name"
        known = ", ".join(each for _, each in socket.if_nameindex())
        raise Failure(f"{name} has no {what} ({error.strerror}); give --interface one of {known}") from None


def is_loopback(address: str) -> bool:
    return address.startswith("127.")
