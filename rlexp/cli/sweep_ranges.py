"""Reading a range as it is written for Hydra's sweepers."""

import itertools
import math
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, IntegerNode, OmegaConf

from rlexp.core.errors import ConfigError
from rlexp.search.ranges import Choice, Interval, Range

MOST_CHOICES = 100


def read_range(override: Override, composed: DictConfig) -> Range:
    """An interval gives whole numbers to a key that takes no others."""
    key = override.key_or_group
    sweep: Any = override.value()
    tags = set(getattr(sweep, "tags", ()))
    if unknown := tags - ({"log"} if override.is_interval_sweep() else set()):
        raise ConfigError(f"{override.input_line} has the tag {min(unknown)}. The only tag is log, for an interval.")
    if override.is_interval_sweep():
        is_whole = isinstance(sweep.start, int) or _takes_whole_numbers(composed, key)
        return _checked(Interval(sweep.start, sweep.end, "log" in tags, is_whole), override)
    if override.is_range_sweep() and not sweep.shuffle:
        steps = math.ceil((sweep.stop - sweep.start) / sweep.step - 1e-9) if sweep.step else 0
        if steps > 1:
            last = round(sweep.start + (steps - 1) * sweep.step, 12)
            low, high = sorted((sweep.start, last))
            return Interval(low, high, is_whole=isinstance(last, int), step=abs(sweep.step))
        texts = [str(sweep.start)] * steps
    else:
        texts = list(itertools.islice(override.sweep_string_iterator(), MOST_CHOICES + 1))
    if not 0 < len(texts) <= MOST_CHOICES:
        raise ConfigError(f"{key} needs 1 to {MOST_CHOICES} choices. For more, write interval(LOW,HIGH).")
    return Choice(tuple(dict.fromkeys(texts)))


def _takes_whole_numbers(composed: DictConfig, key: str) -> bool:
    parent, _, name = key.rpartition(".")
    holder = OmegaConf.select(composed, parent, throw_on_resolution_failure=False) if parent else composed
    return isinstance(holder, DictConfig) and isinstance(holder._get_node(name, validate_access=False), IntegerNode)


def _checked(interval: Interval, override: Override) -> Interval:
    line, low, high = override.input_line, interval.low, interval.high
    if not (math.isfinite(low) and math.isfinite(high) and low < high):
        raise ConfigError(f"{line} is no interval. Give two finite numbers, the lower first.")
    if interval.is_log and low <= 0:
        raise ConfigError(f"{line} is logarithmic, so it must begin above 0. Raise its start, or leave out the tag.")
    if interval.is_whole and (low % 1 or high % 1):
        raise ConfigError(f"{override.key_or_group} takes whole numbers, and {line} has other ends.")
    return interval
