"""DD-PPO's rule (Wijmans et al., 2020): once enough ranks have finished their rollouts, the rest cut theirs short."""

import math
import secrets
import socket
from contextlib import suppress

from rlexp.config.schema import DecentralizedConfig
from rlexp.core.ranks import Ranks


class Stragglers:
    """A rank that finishes sends the others a datagram. Looking for one costs a microsecond, so it is done at each
    step, and one that is lost only means that nobody is cut."""

    def __init__(self, topology: DecentralizedConfig, ranks: Ranks, length: int) -> None:
        self._quorum = math.ceil(round(topology.quorum * ranks.size, 6))
        self._least = math.ceil(round(topology.min_rollout * length, 6))
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((ranks.ip, 0))
        self._socket.setblocking(False)
        self._others = [tuple(each) for each in ranks.gather(self._socket.getsockname())]
        del self._others[ranks.rank]
        self._secret = ranks.broadcast(secrets.token_bytes(16))
        self._round, self._finished = 0, 0

    def should_cut(self, steps: int) -> bool:
        with suppress(OSError):
            while steps >= self._least:
                self._finished += self._socket.recv(64) == self._word()
        return steps >= self._least and self._finished >= self._quorum

    def finish_round(self) -> None:
        for address in self._others:
            with suppress(OSError):
                self._socket.sendto(self._word(), address)
        self._round, self._finished = self._round + 1, 0
        with suppress(OSError):  # no other rank can start the next round before this one has joined the update
            while True:
                self._socket.recv(64)

    def _word(self) -> bytes:
        return self._secret + self._round.to_bytes(8, "little")

    def close(self) -> None:
        self._socket.close()
