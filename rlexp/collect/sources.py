"""Where the training loop gets experience. It cannot tell one source from another."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rlexp.algorithms.policy import Weights
from rlexp.collect.collector import Collector, CollectRequest
from rlexp.collect.stragglers import Stragglers
from rlexp.core.errors import ConfigError, RunError, in_brief
from rlexp.core.fragment import Fragment
from rlexp.core.signals import Interrupt

log = logging.getLogger(__name__)


@dataclass
class Health:
    alive: int = 0
    """Collectors that are at work."""
    expecting: bool = False
    """Whether waiting for a batch makes sense."""
    replaced: int = 0
    dropped_frames: int = 0
    frozen: list[dict[str, Any]] = field(default_factory=list)
    """The `index` and `pid` of each collector that has made no step for too long."""


class Source(ABC):
    @abstractmethod
    def publish(self, weights: Weights, request: CollectRequest) -> None:
        """Collect with these weights from now on. It also says that the last batch has been used."""

    @abstractmethod
    def collect(self) -> list[Fragment]:
        """The next batch, or nothing if it is not ready within a moment."""

    @abstractmethod
    def health(self) -> Health: ...

    @abstractmethod
    def close(self, final: bool) -> None:
        """`final` dismisses the collectors; otherwise they wait for the learner's next start. Safe to repeat."""


class InlineSource(Source):
    """Collectors in this process, in turn. They make the batches that `sync` would."""

    def __init__(
        self,
        make: Callable[[int, int], Collector],
        indices: Iterable[int],
        max_restarts: int,
        interrupt: Interrupt,
        stragglers: Stragglers | None,
    ) -> None:
        """`make(index, replacements)` makes a collector: at first, and again when its env has raised."""
        self._make, self._max_restarts, self._interrupt, self._stragglers = make, max_restarts, interrupt, stragglers
        self._collectors = {index: make(index, 0) for index in indices}
        self._replaced: Counter[int] = Counter()
        self._in_a_row: Counter[int] = Counter()

    def publish(self, weights: Weights, request: CollectRequest) -> None:
        self._weights, self._request = weights, request
        for collector in self._collectors.values():
            collector.policy.load(weights)

    def collect(self) -> list[Fragment]:
        batch = [self._fragment_of(index) for index in self._collectors]
        if self._stragglers:
            self._stragglers.finish_round()
        return batch

    def _fragment_of(self, index: int) -> Fragment:
        while True:
            collector = self._collectors[index]
            try:
                return collector.collect(self._request, self._is_enough)
            except (ConfigError, RunError):
                raise
            except Exception as error:
                self._in_a_row[index] = 1 if collector.has_ended_episode else self._in_a_row[index] + 1
                if self._in_a_row[index] > self._max_restarts:
                    raise
                log.info("Collector %d failed", index, exc_info=True)
                log.warning("Collector %d failed (%s), and is being replaced.", index, in_brief(error))
            with suppress(Exception):
                collector.close()
            self._replaced[index] += 1
            self._collectors[index] = self._make(index, self._replaced[index])
            self._collectors[index].policy.load(self._weights)

    def _is_enough(self, steps: int) -> bool:
        return bool(self._interrupt or (self._stragglers and self._stragglers.should_cut(steps)))

    def health(self) -> Health:
        return Health(alive=len(self._collectors), expecting=True, replaced=self._replaced.total())

    def close(self, final: bool) -> None:
        for collector in self._collectors.values():
            collector.close()
        self._collectors = {}
        if self._stragglers:
            self._stragglers.close()
