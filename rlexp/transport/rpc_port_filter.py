"""Blocking TensorPipe's port while no collector is joining.

TensorPipe reads a stranger's first bytes as a length, and aborts the whole process when it cannot allocate that much. A
socket filter has the kernel drop their connections instead. Connections made earlier do not have the filter.
"""

import ctypes
import os
import socket
import struct
import sys
from contextlib import suppress

import psutil

_ATTACH_FILTER, _DETACH_FILTER = 26, 27
_DROP_ALL = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))  # classic BPF for `return 0`


def find_listener(port: int) -> int | None:
    """The descriptor with which this process listens on `port`. It looks without connecting."""
    sockets = psutil.Process().net_connections("tcp")
    return next((each.fd for each in sockets if each.status == psutil.CONN_LISTEN and each.laddr.port == port), None)


def set_port_blocked(port: int, shut: bool) -> None:
    if sys.platform != "linux" or (descriptor := find_listener(port)) is None:
        return
    with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as listener:
        if not shut:
            listener.setsockopt(socket.SOL_SOCKET, _DETACH_FILTER, 0)
        elif listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):  # the descriptor may have been reused
            listener.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(_DROP_ALL)))
