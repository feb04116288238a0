"""A comparison as rows: text for people, and numbers for programs."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from rlexp.analysis.comparison import ACTIVITIES, Setting, Task
from rlexp.analysis.statistics import Estimate
from rlexp.core.formatting import number

HEADER = ["#", "setting", "seeds", "IQM", "95% interval", "mean", "95% interval", "P(beats next)", "notes"]


def text_row(setting: Setting) -> list[str]:
    chance = "-" if setting.beats_next is None else f"{setting.beats_next:.2f}"
    estimates = [text for each in (setting.iqm, setting.mean) for text in (number(each.value), interval_text(each))]
    return [str(setting.rank), setting.label, str(len(setting.scores)), *estimates, chance, setting.notes]


def interval_text(estimate: Estimate) -> str:
    return "-" if estimate.low is None else f"{number(estimate.low)} to {number(estimate.high)}"


def data_rows(tasks: Sequence[Task]) -> list[dict[str, Any]]:
    return [
        {
            "env": task.env,
            "rank": setting.rank,
            "setting": setting.label,
            "seeds": len(setting.scores),
            **_fields("iqm", setting.iqm),
            **_fields("mean", setting.mean),
            "p_beats_next": setting.beats_next,
            "runs": len(setting.records),
            "failed": setting.statuses["failed"],
            "fps": setting.fps,
            **{f"share_{activity}": round(setting.shares[activity], 4) for activity in ACTIVITIES},
            "notes": setting.notes,
            "errors": "; ".join(dict.fromkeys(_causes(setting))),
        }
        for task in tasks
        for setting in task.settings
    ]


def _fields(name: str, estimate: Estimate) -> dict[str, float | None]:
    return {name + end: None if x is None else float(x) for end, x in zip(("", "_low", "_high"), estimate, strict=True)}


def _causes(setting: Setting) -> list[str]:
    return [error.strip().splitlines()[-1] for record in setting.records if (error := record.status["error"])]


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def curves_csv(tasks: Sequence[Task]) -> str:
    """A line for each return that a seed has logged, in training and in evaluation."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["env", "setting", "seed", "kind", "frames", "seconds", "return"])
    for task in tasks:
        for setting in task.settings:
            for record, kind in [(each, kind) for each in setting.scored for kind in each.series if kind != "speed"]:
                names = [_inert(task.env), _inert(setting.label), record.config["seed"], kind]
                writer.writerows([*names, int(frames), *rest] for frames, *rest in record.series[kind].tolist())
    return text.getvalue()


def _inert(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
