"""The handshake: over a plain TCP port, a collector proves its token and learns how to reach the transport.

It gives a run one address that survives port scans, and tells a caller at once what is wrong with it. Each side sends
frames of `RLXP`, the protocol version (2 bytes), a length (4) and a signed message. A refusal is plain text under
version 0, since the caller may share neither our token nor our version.
"""

import socket
import struct
from typing import Any

from rlexp.transport import wire
from rlexp.transport.wire import LinkError, Message, RefusedError

_FRAME = struct.Struct("<4sHI")
_MAGIC, _REFUSAL, _LONGEST = b"RLXP", 0, 1 << 16


class VersionError(LinkError):
    """The other side speaks another version of the protocol."""


class Handshake:
    """One handshake connection, as either side uses it."""

    def __init__(self, connection: socket.socket, token: str, timeout_s: float) -> None:
        self._socket, self._token = connection, token
        connection.settimeout(timeout_s)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.local_ip: str = connection.getsockname()[0]

    def send(self, header: dict[str, Any]) -> None:
        self._write(wire.PROTOCOL, wire.encode(Message(header), self._token))

    def refuse(self, reason: str) -> None:
        self._write(_REFUSAL, reason.encode())

    def receive(self) -> dict[str, Any]:
        magic, version, length = _FRAME.unpack(self._read(_FRAME.size))
        if magic != _MAGIC or length > _LONGEST:
            raise LinkError("whatever is at the other end is not rlexp")
        body = self._read(length)
        if version == _REFUSAL:
            raise RefusedError("".join(filter(str.isprintable, body.decode(errors="replace"))))
        if version != wire.PROTOCOL:
            raise VersionError(f"protocol version {version}")
        return wire.decode(body, self._token).header

    def _write(self, version: int, body: bytes) -> None:
        self._socket.sendall(_FRAME.pack(_MAGIC, version, len(body)) + body)

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := self._socket.recv(count - len(data))):
                raise LinkError("the connection was closed")
            data += more
        return data
