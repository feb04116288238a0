"""The values that a search may give a key, and the same for Optuna."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

DIGITS = 3


@dataclass(frozen=True)
class Choice:
    texts: tuple[str, ...]
    """As an override would give them."""

    def examples(self) -> list[str]:
        return list(self.texts)

    def distribution(self) -> "BaseDistribution":
        from optuna.distributions import CategoricalDistribution

        return CategoricalDistribution(self.texts)

    def text(self, drawn: Any) -> str:
        return str(drawn)

    def drawn(self, text: str) -> Any:
        return text


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    is_log: bool = False
    is_whole: bool = False
    step: float | None = None

    def examples(self) -> list[str]:
        """Its ends. A key that takes both is taken to take all that is between them."""
        return [self.text(self.low), self.text(self.high)]

    def distribution(self) -> "BaseDistribution":
        from optuna.distributions import FloatDistribution, IntDistribution

        if self.is_whole:
            return IntDistribution(int(self.low), int(self.high), self.is_log, int(self.step or 1))
        return FloatDistribution(self.low, self.high, self.is_log, self.step)

    def text(self, drawn: Any) -> str:
        """With as few digits as tell a thousand places of the interval apart."""
        if self.is_whole:
            return str(int(drawn))
        error = 0 if self.step else min(self.high - self.low, drawn if self.is_log else float("inf")) / 10**DIGITS
        rounded = (float(f"{drawn:.{digits}g}") for digits in range(1, 13))
        near = (x for x in rounded if abs(x - drawn) <= max(error, 1e-12 * abs(drawn)) and self.low <= x <= self.high)
        return repr(next(near, float(drawn)))

    def drawn(self, text: str) -> Any:
        return int(text) if self.is_whole else float(text)


Range = Choice | Interval
