"""Independent random streams from one seed."""

import hashlib
import json


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed for one purpose. Unlike `seed + index`, it shares no stream with the next run of a sweep."""
    digest = hashlib.sha256(json.dumps([seed, *purpose]).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1
