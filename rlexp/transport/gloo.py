"""Request and reply over torch.distributed. Each collector has a private group of two, so its death harms no other."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from rlexp.transport.handshake import Handshake
from rlexp.transport.network import Interface
from rlexp.transport.wire import LinkError, as_bytes, as_tensor

log = logging.getLogger(__name__)

_LONGEST = 1 << 32


def make_group(store: dist.Store, rank: int, size: int, ip: str, timeout_s: float) -> Any:
    """A gloo group that listens on `ip` alone, and is no part of torch's global state."""
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._timeout, options._threads = timedelta(seconds=timeout_s), 1
    options._devices = [gloo.create_device(hostname=ip)]
    return gloo(store, rank, size, options)


class _HandshakeStore(dist.Store):
    """Exchanges gloo's addresses over the signed handshake connection, so no shared folder or other port is needed."""

    def __init__(self, handshake: Handshake) -> None:
        super().__init__()
        self._handshake = handshake
        self._values: dict[str, bytes] = {}

    def set(self, key: str, value: Any) -> None:
        self._values[key] = value.encode() if isinstance(value, str) else bytes(value)
        self._handshake.send({"key": key, "value": self._values[key].hex()})

    def get(self, key: str) -> bytes:
        while key not in self._values:
            entry = self._handshake.receive()
            self._values[entry["key"]] = bytes.fromhex(entry["value"])
        return self._values[key]

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)


class _Pair:
    def __init__(self, handshake: Handshake, rank: int, timeout_s: float) -> None:
        self._store = _HandshakeStore(handshake)
        # Listen on the address that the handshake used, since the other side is known to reach it.
        self._group, self._other = make_group(self._store, rank, 2, handshake.local_ip, timeout_s), 1 - rank

    def send(self, data: bytes) -> None:
        for tensor in (torch.tensor([len(data)]), as_tensor(data)):
            self._group.send([tensor], self._other, 0).wait()

    def receive(self) -> bytes:
        length = torch.zeros(1, dtype=torch.int64)
        self._group.recv([length], self._other, 0).wait()
        if not 0 < int(length) < _LONGEST:
            raise LinkError("the other side has left")
        data = torch.empty(int(length), dtype=torch.uint8)
        self._group.recv([data], self._other, 0).wait()
        return as_bytes(data)


class Service:
    def __init__(self, answer: Callable[[bytes], bytes], interface: Interface, callers: int, timeout_s: float) -> None:
        self._answer, self._timeout_s = answer, timeout_s
        self._closed = False
        self._threads: set[threading.Thread] = set()

    def admit(self, handshake: Handshake) -> None:
        """Serve one collector on this thread, until it leaves or is silent for a whole timeout."""
        self._threads.add(threading.current_thread())
        try:
            pair = _Pair(handshake, 0, self._timeout_s)
            while not self._closed:
                pair.send(self._answer(pair.receive()))
        except RuntimeError as error:
            log.info("A gloo connection ended: %s", str(error).splitlines()[0])
        finally:
            pair = None  # type: ignore[assignment]
            self._threads.discard(threading.current_thread())

    def close(self) -> None:
        """Wait for the threads, since one that returns from gloo while Python exits aborts the process."""
        self._closed = True
        deadline = time.monotonic() + self._timeout_s + 1
        for thread in list(self._threads):
            thread.join(max(0.0, deadline - time.monotonic()))


class Channel:
    def __init__(self, handshake: Handshake, timeout_s: float) -> None:
        self._pair = _Pair(handshake, 1, timeout_s)

    def call(self, request: bytes) -> bytes:
        self._pair.send(request)
        return self._pair.receive()

    def close(self) -> None:
        del self._pair
