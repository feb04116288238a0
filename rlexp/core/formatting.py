"""Numbers as they are shown to people."""

import json
import re
from typing import Any


def count(amount: int, noun: str) -> str:
    return f"1 {noun}" if amount == 1 else f"{amount} {noun}s"


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def as_typed(value: Any) -> str:
    """A value as an override would give it."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_inner(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_inner, value))}]"
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _inner(value: Any) -> str:
    is_plain = not isinstance(value, str) or re.fullmatch(r"[A-Za-z_/][\w./:-]*", value, re.ASCII)
    return as_typed(value) if is_plain else json.dumps(value, ensure_ascii=False)
