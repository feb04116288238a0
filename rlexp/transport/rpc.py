"""Request and reply over torch RPC, which nothing else in rlexp touches.

RPC's own groups do not survive faults: one killed member blocks every later join. So each process is a group of one on
a private store, and a collector dials the learner's URL and makes every call. That takes a few of torch's private
names, which the transport tests pin. A process has one agent, and so one server or one channel at a time.
"""

import itertools
import logging
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.distributed import rpc
from torch.distributed.rpc import api, internal

from rlexp.transport.handshake import Handshake
from rlexp.transport.network import Interface, loopback
from rlexp.transport.rpc_port_filter import find_listener, set_port_blocked
from rlexp.transport.wire import LinkError, as_bytes, as_tensor

log = logging.getLogger(__name__)


class _Carrier:
    """Replaces RPC's pickler. A call then carries one tensor of bytes, and cannot name any Python function."""

    def __init__(self, answer: Callable[[bytes], bytes] | None) -> None:
        self._answer = answer

    def serialize(self, value: Any) -> tuple[bytes, list[Tensor]]:
        if isinstance(value, internal.PythonUDF):
            return b"call", [each for each in value.args if isinstance(each, Tensor)]
        return b"reply", [value] if isinstance(value, Tensor) else []

    def deserialize(self, kind: bytes, tensors: list[Tensor]) -> Any:
        if kind == b"call":
            return internal.PythonUDF(self.call, tensors, {})
        return tensors[0] if tensors else None

    def _register_reducer(self, kind: type, reducer: object) -> None:
        """Does nothing. Parts of torch call it when they are imported, which an env or a policy may do at any time."""

    def call(self, request: Tensor | None = None) -> Tensor | None:
        """Answer one call. It has no `request` if an agent is starting, or if a collector is opening its pipe."""
        return as_tensor(self._answer(as_bytes(request))) if self._answer and request is not None else None


def _alone(url: str, **options: Any) -> Iterator[tuple[dist.Store, int, int]]:
    yield dist.HashStore(), 0, -1


dist.register_rendezvous_handler("rlexp-alone", _alone)


class _Agent:
    def __init__(self, interface: Interface, threads: int, answer: Callable[[bytes], bytes] | None) -> None:
        self._picklers = internal._internal_rpc_pickler, api._default_pickler
        self.carrier = _Carrier(answer)
        internal._internal_rpc_pickler = api._default_pickler = self.carrier  # type: ignore[assignment]
        # Left alone, TensorPipe listens wherever the host's name points.
        os.environ["TP_SOCKET_IFNAME"] = interface.name
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch 2.16 deprecates RPC
            # The default shared-memory transport spins a core and opens 17 ports.
            options = rpc.TensorPipeRpcBackendOptions(
                init_method="rlexp-alone://", num_worker_threads=threads, _transports=["uv"], _channels=["basic"]
            )
            rpc.init_rpc("self", rank=0, world_size=None, rpc_backend_options=options)
        self.native: Any = api._get_current_rpc_agent()
        self.url: str = self.native.store.get("addrs/self").decode()  # type: ignore[attr-defined]
        self.port = int(self.url.rsplit(":", 1)[1])
        set_port_blocked(self.port, True)

    def close(self) -> None:
        """Shut the agent down. Without this, the process aborts at exit."""
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            rpc.shutdown(graceful=False)
        self.native = None
        internal._internal_rpc_pickler, api._default_pickler = self._picklers


class Service:
    def __init__(self, answer: Callable[[bytes], bytes], interface: Interface, callers: int, timeout_s: float) -> None:
        # Each caller may hold a thread while it waits for work; the rest are for those who join later.
        self._arguments = interface, callers + 64, answer
        self._agent: _Agent | None = _Agent(*self._arguments)
        self._lock = threading.Lock()
        self._joining = 0

    def admit(self, handshake: Handshake) -> None:
        """Open TensorPipe's port while a collector that has passed the handshake connects, and then block it again."""
        with self._lock:
            if self._agent is None:
                return
            # A connection that closes before TensorPipe's hello closes its listener for good, as when a collector is
            # killed at the wrong moment. Open pipes keep working, so it is enough to check when somebody joins.
            if find_listener(self._agent.port) is None:
                log.info("The RPC listener has closed; starting another")
                self._agent.close()
                self._agent = _Agent(*self._arguments)
            url = self._agent.url
            self._joining += 1
            set_port_blocked(self._agent.port, False)
        try:
            handshake.send({"url": url})
            handshake.receive()
        finally:
            with self._lock:
                self._joining -= 1
                if self._agent and not self._joining:
                    set_port_blocked(self._agent.port, True)

    def close(self) -> None:
        with self._lock:
            if self._agent:
                self._agent.close()
            self._agent = None


class Channel:
    """A collector's connection. Each has its own agent, since an agent never repairs a pipe and leaks broken ones."""

    _ids = itertools.cycle(range(1, 32768))

    def __init__(self, handshake: Handshake, timeout_s: float) -> None:
        url = handshake.receive()["url"]
        self._timeout_s = timeout_s
        self._agent = _Agent(loopback(), 1, None)  # it must listen somewhere, but nobody calls a collector
        self._peer = rpc.WorkerInfo("learner", next(self._ids))
        self._agent.native.store.set("addrs/learner", url)
        self._agent.native._update_group_membership(self._peer, [], {}, True)
        try:
            self._call()
            handshake.send({"piped": True})
        except BaseException:
            self.close()
            raise

    def _call(self, *request: Tensor) -> Tensor | None:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return rpc.rpc_sync(self._peer, self._agent.carrier.call, request, timeout=self._timeout_s)

    def call(self, request: bytes) -> bytes:
        if (reply := self._call(as_tensor(request))) is None:
            raise LinkError("the learner could not answer; its log says why")
        return as_bytes(reply)

    def close(self) -> None:
        self._agent.close()
