"""Both ends of a link: the learner's `Server`, and the collector's `Link`. Collectors call, the learner answers."""

import errno
import importlib
import logging
import socket
import threading
from contextlib import suppress
from typing import Any

import torch.distributed

from rlexp.config.schema import TransportConfig
from rlexp.core.errors import RunError
from rlexp.transport import wire
from rlexp.transport.handshake import Handshake, VersionError
from rlexp.transport.network import Interface
from rlexp.transport.wire import BadSignatureError, Handler, LinkError, Message, RefusedError

log = logging.getLogger(__name__)


def _has_rpc() -> bool:
    return hasattr(torch._C, "_rpc_init") and torch.distributed.is_available()


def _implementation(name: str) -> Any:
    """A module with a `Service` for the learner and a `Channel` for the collector, which carry bytes."""
    return importlib.import_module(f"rlexp.transport.{name}")


class Server:
    """Answers calls with `handler`, on threads of its own. A handler must return well within `timeout_s`."""

    def __init__(self, config: TransportConfig, interface: Interface, token: str, handler: Handler, callers: int):
        self._config, self._token, self._handler = config, token, handler
        self._name = config.name
        if self._name == "rpc" and not _has_rpc():
            log.warning("This build of torch has no RPC, so the run uses transport=gloo.", extra={"once": "no-rpc"})
            self._name = "gloo"
        try:
            self._listener = socket.create_server((interface.ip, config.port or 0), backlog=512)
        except OSError as error:
            fix = " Choose another transport.port, or null for a free one." if error.errno == errno.EADDRINUSE else ""
            raise RunError(f"Cannot listen on {interface.ip}:{config.port or 0}: {error.strerror}.{fix}") from error
        self.address = "{}:{}".format(*self._listener.getsockname())
        self._service = _implementation(self._name).Service(self._answer, interface, callers, config.timeout_s)
        self._closed = False
        self._listener.settimeout(1.0)
        threading.Thread(target=self._accept, name="handshake", daemon=True).start()

    def _answer(self, request: bytes) -> bytes:
        return wire.encode(self._handler(wire.decode(request, self._token)), self._token)

    def _accept(self) -> None:
        while not self._closed:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                threading.Event().wait(0.01)  # do not spin on an error such as too many open files
                continue
            threading.Thread(target=self._greet, args=(connection,), name="caller", daemon=True).start()

    def _greet(self, connection: socket.socket) -> None:
        with connection, suppress(OSError, RefusedError):
            handshake = Handshake(connection, self._token, self._config.timeout_s)
            if reason := self._objection(handshake):
                log.info("Refused a caller: %s", reason)
                handshake.refuse(reason)
            elif not self._closed:
                handshake.send({"transport": self._name, "timeout_s": self._config.timeout_s})
                self._service.admit(handshake)

    def _objection(self, handshake: Handshake) -> str | None:
        try:
            wanted = handshake.receive()["transport"]
        except BadSignatureError:
            return "The token is wrong. Set RLEXP_TOKEN to the contents of the run's token file."
        except VersionError as error:
            return f"The learner speaks protocol version {wire.PROTOCOL}, not {error}. Install the same rlexp on both."
        if wanted not in (None, self._name, self._config.name):
            return f"The learner uses transport={self._name}, not {wanted}. Leave the transport out to follow it."
        return None

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._service.close()


class Link:
    """One connection to a learner. After a LinkError it cannot be used again: close it, and make a new one."""

    def __init__(self, address: str, token: str, transport: str | None = None) -> None:
        """With no `transport`, the link uses the learner's."""
        self._token = token
        host, _, port = address.rpartition(":")
        try:
            with socket.create_connection((host, int(port)), timeout=3.0) as connection:
                handshake = Handshake(connection, token, TransportConfig.timeout_s)
                handshake.send({"transport": transport})
                terms = handshake.receive()
                if terms["transport"] == "rpc" and not _has_rpc():
                    raise RefusedError("This build of torch has no RPC. Start the run with transport=gloo.")
                self._channel = _implementation(terms["transport"]).Channel(handshake, terms["timeout_s"])
        except RefusedError as error:
            raise RefusedError(f"The learner at {address} refused this collector. {error}") from None
        except (OSError, RuntimeError) as error:
            raise LinkError(f"{address}: {error}") from None

    def call(self, request: Message) -> Message:
        """A call that fails may still have been delivered."""
        try:
            reply = self._channel.call(wire.encode(request, self._token))
        except RuntimeError as error:
            failure = str(error)
        else:
            return wire.decode(reply, self._token)
        raise LinkError(failure)  # outside the except block, so that no traceback keeps the sockets open

    def close(self) -> None:
        self._channel.close()
