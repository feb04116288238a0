"""The learner's side of `topology=external`, whose collectors are gateways.

A gateway cannot be told when to collect. It makes an exchange many times a second, with a report of the episodes that
have ended and of its counts, and with a fragment when it has one. A reply of `collect` allows the next fragment.
"""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from rlexp.algorithms.policy import Weights
from rlexp.collect.collector import CollectRequest
from rlexp.collect.dispatcher import Dispatcher, Peer
from rlexp.core.episode import Episode
from rlexp.core.fragment import Fragment
from rlexp.transport.wire import Message


@dataclass
class News:
    counts: Counter[str] = field(default_factory=Counter)
    endings: list[Episode] = field(default_factory=list)
    queued: int = 0
    """Frames that have been accepted, and are neither used nor dropped yet."""
    open_episodes: int = 0
    active: bool = False


class GatewayDispatcher(Dispatcher):
    """Each fragment is a batch, so a gateway with no simulators holds nothing up."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._one_at_a_time = True
        self._news = News()
        self._in_hand: list[Fragment] = []

    def publish(self, weights: Weights, collect_request: CollectRequest) -> None:
        with self._for_learner:
            self._in_hand = []
            self._weights, self._collect_request = weights, collect_request
            self._for_collectors.notify_all()

    def _take_batch(self) -> list[Fragment]:
        self._in_hand = super()._take_batch()
        return self._in_hand

    def news(self) -> News:
        """What has been reported since the last call."""
        with self._for_learner:
            news, self._news = self._news, News()
            reports = [peer.report for peer in self._peers.values() if peer.report]
            waiting = sum(fragment.frames for fragment in self._queue + self._in_hand)
        news.queued = waiting + sum(report["held"] for report in reports)
        news.open_episodes = sum(report["open"] for report in reports)
        return news

    def drain(self) -> None:
        """Have the gateways accept no more, and wait for their last reports. An order of no steps tells them."""
        with self._for_learner:
            self._collect_request = dataclasses.replace(self._collect_request, length=0)
            self._for_collectors.notify_all()
            self._for_learner.wait_for(lambda: all(map(_has_closed, self._alive())), self._topology.lease_s)

    def _may_start(self, peer: Peer) -> bool:
        """Once its last fragment has been learned from, so that it also gets the weights which came of that."""
        if not self._collect_request.length:
            return self._collect_request.version >= 0 and not _has_closed(peer)
        return all(fragment.collector != peer.index for fragment in self._queue + self._in_hand)

    def _drop_stale(self) -> None:
        """The gateways do that, step by step."""

    def _receive(self, peer: Peer, request: Message) -> None:
        super()._receive(peer, request)
        peer.report = request.header["report"]
        self._news.counts.update(peer.report["counts"])
        self._news.endings += [Episode(**fields) for fields in peer.report["endings"]]
        self._news.active |= peer.report["active"]
        if _has_closed(peer):
            self._for_learner.notify()

    def _retire(self, session: str) -> None:
        self._news.counts["dropped_lost"] += self._peers[session].report.get("held", 0)
        super()._retire(session)


def _has_closed(peer: Peer) -> bool:
    return bool(peer.report.get("last"))
