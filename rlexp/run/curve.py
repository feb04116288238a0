"""The learning curve."""

import io
import logging
import warnings

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlexp.run.directory import RunDirectory
from rlexp.run.files import write_atomic
from rlexp.run.metrics import read_series

log = logging.getLogger(__name__)

_SERIES = {
    "train/return": {"label": "training (exploring)", "color": "#8fb3d9", "marker": ".", "markersize": 3},
    "eval/return": {"label": "evaluation", "color": "#14467a", "marker": "o", "markersize": 4},
    "eval/final_return": {"label": "final policy", "color": "#d1622b", "marker": "*", "markersize": 12, "ls": ""},
}


def leave_curve(run: RunDirectory) -> None:
    """A curve that cannot be drawn never fails a run."""
    try:
        config = run.read_config()
        unit = "updates" if config["topology"]["name"] == "offline" else "frames"
        draw_curve(run, f"{run.label()}: {config['algorithm']['name']} on {config['env']['id']}", unit)
    except Exception as error:
        log.warning("The learning curve could not be drawn: %s", error)


def draw_curve(run: RunDirectory, title: str, unit: str = "frames") -> None:
    drawn = ("train/return/", "loss/") if unit == "updates" else ("train/return/",)
    series, _ = read_series(run.metrics, lambda key: key if key in _SERIES or key.startswith(drawn) else None)
    points = {key: (each[:, 0], each[:, 2]) for key, each in series.items()}
    figure = Figure(figsize=(7, 4))
    figure.subplots_adjust(left=0.13, right=0.97, bottom=0.12, top=0.92)  # finding margins would double the time
    axes = figure.subplots()
    for key in filter(points.__contains__, _SERIES):
        axes.plot(*points[key], **_SERIES[key])  # type: ignore[arg-type]
    policies = [key for key in points if key.startswith("train/return/")]
    for number, key in enumerate(policies if len(policies) > 1 else ()):
        axes.plot(*points[key], label=f"training, {key.split('/', 2)[2]}", color=f"C{number % 8 + 2}", lw=1)
    has_returns = bool(axes.lines) or unit == "frames"
    for key in () if has_returns else points:
        axes.plot(*points[key], label=key)
    axes.set_title(title, parse_math=False)
    axes.set(xlabel=unit, ylabel="episode return" if has_returns else "loss")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.lines:
        axes.legend(frameon=False)
    picture = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # a name may hold letters that the font lacks
        figure.savefig(picture, format="png", dpi=110)
    write_atomic(run.curve, picture.getvalue(), durable=False)
