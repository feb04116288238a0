"""A group of learners: sums over gloo, or over NCCL between GPUs."""

import json
import socket
import time
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from rlexp.core import clock
from rlexp.core.errors import RankLostError
from rlexp.core.ranks import Ranks
from rlexp.run.files import read_json, write_json
from rlexp.transport.gloo import make_group
from rlexp.transport.wire import as_bytes, as_tensor

T = TypeVar("T")


def meet(file: Path, rank: int, ip: str, timeout_s: float) -> dist.Store:
    """Rank 0 serves a store, and leaves its address in `file`. torch's FileStore needs locks, which Lustre may lack."""
    timeout, deadline = timedelta(seconds=timeout_s), clock.now() + timeout_s
    if rank == 0:
        listener = socket.create_server((ip, 0))  # left to itself, the store would listen on every interface
        write_json(file, {"ip": ip, "port": (port := listener.getsockname()[1])}, durable=False)
        return dist.TCPStore(ip, port, None, True, timeout, wait_for_workers=False, master_listen_fd=listener.detach())
    while not (address := read_json(file)):
        if clock.now() > deadline:
            raise RankLostError(f"Learner {rank} has waited {timeout_s:g} s (topology.patience_s) for learner 0.")
        time.sleep(0.05)
    try:
        return dist.TCPStore(address["ip"], address["port"], timeout=timeout)
    except RuntimeError as error:
        raise RankLostError(f"Learner {rank} could not reach learner 0: {error}") from None


class Group(Ranks):
    def __init__(self, store: dist.Store, rank: int, size: int, ip: str, timeout_s: float) -> None:
        """Waits for the other ranks. A dead one is noticed at once, and a silent one after `timeout_s`."""
        self.rank, self.size, self.ip = rank, size, ip
        self._store, self._timeout_s = store, timeout_s
        self._nccl: Any = None
        store.set_timeout(timedelta(seconds=timeout_s))
        try:
            self._gloo = make_group(dist.PrefixStore("gloo", store), rank, size, ip, timeout_s)
        except RuntimeError as error:
            raise RankLostError(f"Learner {rank} could not reach the other learners: {error}") from None

    def use_device(self, device: torch.device) -> None:
        """NCCL needs a GPU for each rank. Otherwise sums go through the CPU."""
        gpu = device.type == "cuda" and dist.is_nccl_available() and str(torch.cuda.get_device_properties(device).uuid)
        gpus = self.gather(gpu and f"{socket.gethostname()} {gpu}")
        if all(gpus) and len(set(gpus)) == self.size:
            torch.cuda.set_device(device)
            nccl: Any = dist.ProcessGroupNCCL
            options = nccl.Options()
            options._timeout = timedelta(seconds=self._timeout_s)
            self._nccl = nccl(dist.PrefixStore("nccl", self._store), self.rank, self.size, options)

    def sum(self, tensor: Tensor) -> Tensor:
        if tensor.is_cuda and self._nccl:
            self._wait(self._nccl.allreduce([tensor]))
            return tensor
        on_cpu = tensor.cpu().contiguous()
        self._wait(self._gloo.allreduce([on_cpu]))
        return on_cpu.to(tensor.device)

    def gather(self, value: T) -> list[T]:
        return [json.loads(self._from(rank, json.dumps(value).encode())) for rank in range(self.size)]

    def broadcast(self, data: bytes) -> bytes:
        return self._from(0, data)

    def _from(self, sender: int, data: bytes) -> bytes:
        length = torch.tensor([len(data)])
        self._wait(self._gloo.broadcast(length, sender))
        tensor = as_tensor(data) if sender == self.rank else torch.empty(int(length), dtype=torch.uint8)
        self._wait(self._gloo.broadcast(tensor, sender))
        return as_bytes(tensor)

    def _wait(self, work: Any) -> None:
        try:
            return work.wait()
        except RuntimeError as error:
            failure = str(error).split("] ", 1)[-1].split(". ")[0]
        # Raise outside the except block, so that no traceback keeps the group's sockets open.
        raise RankLostError(f"Learner {self.rank} has lost another learner ({failure}).")

    def close(self) -> None:
        if self._nccl:
            self._nccl.abort()
        self._gloo = self._nccl = None
