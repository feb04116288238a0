"""A report's pictures."""

import functools
import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlexp.analysis.comparison import Setting, Task
from rlexp.analysis.statistics import estimate, iqm

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b4fa3", "#555555"]  # for the best
POINTS, MOST_TASKS = 60, 6
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9.5}


def _shown(task: Task) -> list[tuple[Setting, str]]:
    return list(zip(task.ranked, COLOURS, strict=False))


def _return_kind(task: Task) -> str:
    runs = [record for setting, _ in _shown(task) for record in setting.scored]
    return "evaluation" if all(len(record.series["evaluation"]) >= 4 for record in runs) else "training"


def _curves(axes: Axes, task: Task, against: str, kind: str | None = None) -> None:
    """Draw each setting's curve, but only over the range that all of its seeds have reached."""
    kind, column = kind or _return_kind(task), ["frames", "seconds"].index(against)
    for setting, colour in _shown(task):
        series = [record.series[kind] for record in setting.scored if len(record.series[kind])]
        first = max((each[0, column] for each in series), default=1)
        last = min((each[-1, column] for each in series), default=0)
        if first <= last:
            grid = np.linspace(first, last, POINTS)
            line, low, high = estimate([_resample(each, column, grid) for each in series], iqm, resamples=500)
            axes.plot(grid, line, color=colour, marker="o" if first == last else "")
            if low is not None:
                axes.fill_between(grid, low, high, color=colour, alpha=0.18, linewidth=0)
    axes.set(xlabel=against, ylabel="frames a second" if kind == "speed" else f"{kind} return")
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0 if kind == "speed" else None)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)


def _resample(series: np.ndarray, column: int, grid: np.ndarray) -> np.ndarray:
    """Interpolate a series at `grid`. A dense series is averaged first, so that no row is simply skipped."""
    pieces = np.array_split(series, min(len(series), POINTS))
    means = np.array([piece.mean(0) for piece in pieces]) if len(series) > 2 * POINTS else series
    return np.interp(grid, means[:, column], means[:, 2])


def _scores(axes: Axes, task: Task) -> None:
    for setting, colour in _shown(task):
        place, (value, low, high) = setting.rank, setting.iqm
        axes.plot(setting.scores, np.full(len(setting.scores), place), ".", color=colour, alpha=0.6)
        axes.plot([value, value], [place - 0.25, place + 0.25], color=colour, linewidth=2.5)
        if low is not None:
            axes.barh(place, high - low, 0.5, low, color=colour, alpha=0.2)
    ranks = [setting.rank for setting, _ in _shown(task)]
    axes.use_sticky_edges = False
    axes.set_yticks(ranks, [f"#{rank}" for rank in ranks])
    axes.set(ylim=(max(len(ranks), 1) + 0.8, 0.2), xlabel="return: each seed, the IQM and its 95% interval")
    axes.grid(alpha=0.25, axis="x")


PANELS: dict[str, Callable[[Axes, Task], None]] = {
    "Return against frames": functools.partial(_curves, against="frames"),
    "Return against time": functools.partial(_curves, against="seconds"),
    "Scores": _scores,
    "Throughput": functools.partial(_curves, against="frames", kind="speed"),
}


def panel(title: str, task: Task) -> bytes:
    """Draw one panel of the report, as SVG."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(5.2, 3.2), layout="constrained")
        PANELS[title](figure.subplots(), task)
        return _save(figure, "svg")


def overview(tasks: Sequence[Task]) -> bytes:
    """A PNG with a row for each env."""
    tasks = tasks[:MOST_TASKS]
    with matplotlib.rc_context(_STYLE):
        heights = [3.4 + 0.2 * (len(_shown(task)) + 1) // 2 for task in tasks]
        figure = Figure(figsize=(12, sum(heights)), layout="constrained")
        rows = figure.subfigures(len(tasks), squeeze=False, height_ratios=heights)
        for row, task in zip(rows.flat, tasks, strict=True):
            row.suptitle(f"{task.env}. {task.verdict}")
            for axes, draw in zip(row.subplots(1, 3), PANELS.values(), strict=False):
                draw(axes, task)
            if lines := [row.axes[0].plot([], color=colour)[0] for _, colour in _shown(task)]:
                labels = [textwrap.shorten(f"#{each.rank} {each.label}", 80) for each, _ in _shown(task)]
                row.legend(lines, labels, loc="outside lower center", ncols=2, frameon=False)
        return _save(figure, "png")


def _save(figure: Figure, kind: str) -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # a name may hold letters that the font lacks
        figure.savefig(picture, format=kind, dpi=110)
    return picture.getvalue()
