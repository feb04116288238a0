"""`metrics.jsonl`, the record of a run: one flat object a line, in which `frames` never goes back."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from rlexp.run.files import write_atomic

Row = dict[str, float]


def read_metrics(path: Path) -> list[Row]:
    return [row for _, row in _lines(path) if row is not None]


def frames_of(row: Mapping[str, float], key: str) -> float:
    """The frames that a metric belongs to. A background evaluation is logged later than the weights that it scored."""
    return row.get("eval/frames", row["frames"]) if key.startswith("eval/") else row["frames"]


def append_row(path: Path, row: Mapping[str, float]) -> None:
    """Append one row. NaN and infinity are left out, since JSON cannot hold them."""
    with path.open("a") as file:
        file.write(json.dumps({key: value for key, value in row.items() if math.isfinite(value)}) + "\n")


def rewind(path: Path, frames: int) -> float:
    """Move the rows past a checkpoint, and any line that a crash cut short, to `metrics.discarded.jsonl`.

    Returns the latest `seconds` of the rows that stay.
    """
    kept: list[bytes] = []
    discarded: list[bytes] = []
    seconds = 0.0
    for line, row in _lines(path):
        if row is not None and row["frames"] <= frames:
            kept.append(line + b"\n")
            seconds = max(seconds, row["seconds"])
        else:
            discarded.append(line + b"\n")
    if discarded:
        with path.with_suffix(".discarded.jsonl").open("ab") as file:
            file.writelines(discarded)
    write_atomic(path, b"".join(kept))
    return seconds


def _lines(path: Path) -> Iterable[tuple[bytes, Row | None]]:
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            yield line, json.loads(line)
        except ValueError:
            yield line, None
