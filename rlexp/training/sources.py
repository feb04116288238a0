"""Where the training loop gets experience. It cannot tell one source from another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rlexp.algorithms.policy import Weights
from rlexp.core.fragment import Fragment
from rlexp.core.signals import Interrupt
from rlexp.training.collector import Collector, Order
from rlexp.training.stragglers import Stragglers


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
    def publish(self, weights: Weights, order: Order) -> None:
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

    def __init__(self, collectors: Sequence[Collector], interrupt: Interrupt, stragglers: Stragglers | None) -> None:
        self._collectors, self._interrupt, self._stragglers = collectors, interrupt, stragglers

    def publish(self, weights: Weights, order: Order) -> None:
        self._order = order
        for collector in self._collectors:
            collector.policy.load(weights)

    def collect(self) -> list[Fragment]:
        batch = [collector.collect(self._order, self._is_enough) for collector in self._collectors]
        if self._stragglers:
            self._stragglers.finish_round()
        return batch

    def _is_enough(self, steps: int) -> bool:
        return bool(self._interrupt or (self._stragglers and self._stragglers.should_cut(steps)))

    def health(self) -> Health:
        return Health(alive=len(self._collectors), expecting=True)

    def close(self, final: bool) -> None:
        for collector in self._collectors:
            collector.close()
        self._collectors = []
        if self._stragglers:
            self._stragglers.close()
