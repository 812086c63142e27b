"""Keeps a server to this machine when its library always binds to every interface."""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterator

_DEVICE = b"lo"


def is_loopback(host: str) -> bool:
    """Returns whether a host's name or address means this machine to this machine alone."""
    try:
        return ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def can_confine() -> bool:
    """Returns whether this system ties a socket to a device, as Linux does for any user from 5.7 on."""
    try:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _DEVICE)
    except (AttributeError, OSError):
        return False
    return os.path.isdir("/proc/self/fd")


def _own_sockets(port: int) -> Iterator[socket.socket]:
    for name in os.listdir("/proc/self/fd"):
        try:
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            copy = socket.socket(fileno=os.dup(int(name)))
        except OSError:  # It was closed meanwhile.
            continue
        with copy:
            is_tcp = copy.family in (socket.AF_INET, socket.AF_INET6) and copy.type == socket.SOCK_STREAM
            if is_tcp and copy.getsockname()[1] == port:
                yield copy


def confine(port: int) -> None:
    """Makes this process's server on a port refuse other machines, and drops any that has connected."""
    listeners = 0
    for own in _own_sockets(port):
        if own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _DEVICE)
            listeners += 1
    if not listeners:
        raise OSError(f"This process has no socket that listens on port {port}.")
    for own in _own_sockets(port):
        # A listener has no peer.
        with contextlib.suppress(OSError):
            if not is_loopback(own.getpeername()[0]):
                own.shutdown(socket.SHUT_RDWR)
