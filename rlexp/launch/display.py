"""What a launch prints while it runs: bars on a terminal, and plain lines elsewhere. Users' text is never markup."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rlexp.config.schema import Config
from rlexp.core.formatting import count, duration, number
from rlexp.core.hiding import hide
from rlexp.launch.backend import EVALUATOR, Jobs
from rlexp.launch.point import Point
from rlexp.launch.slurm.cluster import JobState
from rlexp.run.events import EventReader
from rlexp.run.files import read_json
from rlexp.run.result import Result
from rlexp.system.phase import Phase

FIRST_LINE_S, SLOW_LINE_S, LAST_LINE_S = 2.0, 5.0, 60.0
SLOW_FPS, WATCHED_S = 200, 600.0  # a slow run prints often for as long as somebody is likely to be watching


class Terminal(Console):
    """Prints to the terminal. If the reader goes away, as with `| head`, the run goes on."""

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False)

    def on_broken_pipe(self) -> None:
        self.quiet = True

    def say(self, text: str, style: str | None = None) -> None:
        printable = hide(text).encode(self.encoding, "backslashreplace").decode(self.encoding)
        with suppress(OSError):
            self.print(printable, style=style, soft_wrap=True)


@dataclass
class _Row:
    point: Point
    events: EventReader
    began: float
    said: float
    said_facts: str = Phase.STARTING
    fraction: float | None = None
    facts: str = Phase.STARTING
    jobs: str = ""


class Display:
    def __init__(self) -> None:
        self.terminal = Terminal()
        self._can_draw = self.terminal.is_terminal and not self.terminal.is_dumb_terminal
        self._rows: dict[int, _Row] = {}
        self._live: Live | None = None
        self._drawn = 0.0
        self._said: set[str] = set()
        self._planned: list[Point] = []
        self._results: dict[Path, Result] = {}

    def plan(self, points: list[Point], finished: Mapping[Path, Result]) -> None:
        """Set the runs that a sweep's or an ensemble's table shows, including those that wait or have ended."""
        self._planned = [point for point in points if point.within]
        self._results = dict(finished)

    def say(self, text: str) -> None:
        self.terminal.say(text)

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.say(text)

    def submitted(self, point: Point, jobs: Jobs) -> None:
        if point.config.launcher.pack:
            return
        names = {
            "learner": jobs.learners[0],
            "collector": jobs.collectors.get(0),
            "evaluator": jobs.collectors.get(EVALUATOR),
        }
        parts = [f"{role} job {job.partition('_')[0]}" for role, job in names.items() if job]
        self.say(f"{point.label}: {', '.join(parts)}")

    def packed(self, jobs: list[str]) -> None:
        if jobs:
            self.say(f"{count(len(jobs), 'packed job')}: {', '.join(jobs)}")

    @contextmanager
    def following(self, point: Point) -> Iterator[None]:
        config = point.config
        now = time.monotonic()
        if not point.within:
            shape = f"{config.topology.name}, {count(config.topology.collectors, config.topology.worker_name)}"
            shape = config.topology.name if config.is_offline else shape
            if config.topology.learners > 1:
                shape += f", {config.topology.learners} learners"
            what = "your loop" if point.entries else f"{config.algorithm.name} on {config.env.id}"
            self.say(f"{config.name}: {what} ({shape}) in {point.run.path}")
        row = self._rows[id(point)] = _Row(point, EventReader(point.run), now, now)
        if not self._live and self._can_draw:
            self._live = Live(console=self.terminal, auto_refresh=False, transient=True)
            self._live.start()
        try:
            yield
        finally:
            self._pass_on_events(row)
            del self._rows[id(point)]
            if self._live and not self._rows:
                with suppress(OSError):
                    self._live.stop()
                self._live = None

    def update(self, point: Point, jobs: Jobs | None = None, states: Mapping[str, JobState] | None = None) -> None:
        row = self._rows[id(point)]
        progress = read_json(point.run.progress)
        now = time.monotonic()
        self._pass_on_events(row)
        row.fraction, row.facts = _summarize(progress, point.config)
        on_slurm = point.config.launcher.name == "slurm"
        if on_slurm and jobs and states and (text := _job_states(jobs, states)) != row.jobs:
            row.jobs = text
            if text and not self._live and not (point.config.launcher.pack and "pending" in text):
                self.say(f"{point.label}: {text}")
        for job in jobs.all() if jobs and states else ():
            if states and job in states and states[job].needs_help:
                self.say_once(
                    f"Job {job.partition('_')[0]} is pending with {states[job].where}, which waiting will not change. "
                    "Mend it with scontrol, or cancel the run and resume it with other resources."
                )
        if self._live:
            self._draw()
            return
        if progress.get("phase") != Phase.FINISHED and now - row.said > _pause(row, progress, now):
            self.say(f"{point.label}: {row.facts}")
            row.said, row.said_facts = now, row.facts

    def ended(self, point: Point, result: Result) -> None:
        self._results[point.run.path] = result
        if point.within and not self._can_draw and result.status != "paused":
            self.say(f"{point.label}: {_outcome(result)}")

    def _pass_on_events(self, row: _Row) -> None:
        for line in row.events.new_lines():
            if not row.point.within:
                self.say(line)
            elif line.startswith("Resuming at") and row.point.until:  # as after every pause
                continue
            elif line.startswith(("Network: ", "Dataset: ")):  # the runs of a sweep mostly share theirs
                if line not in self._said:
                    self._said.add(line)
                    self.say(f"{row.point.label}: {line}")
            elif line.startswith("wandb is offline"):
                self.say_once(line.replace(str(row.point.run.path), str(row.point.within)))
            else:
                self.say(f"{row.point.label}: {line}")

    def _draw(self) -> None:
        if not self._live or time.monotonic() - self._drawn < 0.2:
            return
        self._drawn = time.monotonic()
        parts: list[Any] = [self._table()] if self._planned else []
        for row in () if self._planned else self._rows.values():
            line = Table.grid(padding=(0, 1), expand=True)
            line.add_column(no_wrap=True)
            line.add_column(ratio=1)
            line.add_row(Text(row.point.label, "bold"), _bar(row.fraction))
            parts += [line, Text(f"  {row.facts}"), *([Text(f"  {row.jobs}", "dim")] if row.jobs else [])]
        with suppress(OSError):
            self._live.update(Group(*parts), refresh=True)

    def _table(self) -> Table:
        """A line for each run. Where the terminal is too short for all, those at work come first."""
        room = max(1, self.terminal.height - 3)
        shown = {id(point) for point in sorted(self._planned, key=lambda point: id(point) not in self._rows)[:room]}
        table = Table.grid(padding=(0, 1))
        table.add_column(no_wrap=True, max_width=self.terminal.width // 3)
        table.add_column(width=12)
        table.add_column(no_wrap=True, max_width=self.terminal.width * 2 // 3 - 14)
        for point in self._planned:
            if id(point) not in shown:
                continue
            if row := self._rows.get(id(point)):
                fraction = row.fraction
                text = Text(row.facts if row.fraction else row.jobs or row.facts)
            elif result := self._results.get(point.run.path):
                fraction = float(result.status == "finished")
                text = Text(_outcome(result), "green" if fraction else "dim" if result.status == "paused" else "red")
            else:
                fraction = 0.0
                text = Text("waiting", "dim")
            table.add_row(Text(point.label, "bold"), _bar(fraction), text)
        if hidden := len(self._planned) - len(shown):
            ended = f"{len(self._results)} of {len(self._planned)} have ended"
            table.add_row(Text(f"and {hidden} more"), "", Text(ended))
        return table


def _pause(row: _Row, progress: Mapping[str, Any], now: float) -> float:
    """Seconds between plain lines. It grows as a run goes on, so that a long run's log stays short."""
    if row.facts == row.said_facts:
        return LAST_LINE_S if progress.get("frames") else math.inf
    if not progress.get("frames") and not progress.get("steps_in_hand"):
        return 4 * SLOW_LINE_S
    is_slow = progress.get("steps_in_hand") or (progress.get("fps") or math.inf) < SLOW_FPS
    longest = SLOW_LINE_S if is_slow and now - row.began < WATCHED_S else LAST_LINE_S
    return min(longest, max(FIRST_LINE_S, (now - row.began) / 5))


def _bar(fraction: float | None) -> ProgressBar:
    return ProgressBar(1.0, fraction or 0.0, pulse=fraction is None)


def _outcome(result: Result) -> str:
    return f"{result.status}, return {score(result)}" if result.status in ("finished", "paused") else result.status


def _summarize(progress: Mapping[str, Any], config: Config) -> tuple[float | None, str]:
    """How much of the run is done, and a line about it."""
    phase = progress.get("phase", Phase.STARTING)
    stop = config.stop
    if steps := progress.get("steps_in_hand"):
        phase = f"{'collecting' if phase == Phase.TRAINING else phase} ({steps:,} env steps so far)"
    if not progress.get("frames"):
        return None, phase
    limits = {key: limit for key in ("frames", "episodes", "seconds", "updates") if (limit := getattr(stop, key))}
    fraction = min(1.0, max((progress[key] / limit for key, limit in limits.items()), default=0.0))
    facts = [
        f"{progress['frames']:,}"
        + (f"/{config.planned_frames:,} " if config.planned_frames else " ")
        + config.topology.unit
    ]
    if fps := progress.get("fps"):
        facts.append(f"{fps:,.0f} a second" if config.is_offline else f"{fps:,.0f} fps")
    if (latest := progress.get("eval_return" if config.is_offline else "train_return")) is not None:
        facts.append(f"return {number(latest)}")
    if not config.is_offline:
        facts.append(count(progress["collectors"], config.topology.worker_name))
    if phase != Phase.TRAINING:
        facts.append(phase)
    elif fps and fraction:
        facts.append(f"{duration(progress['frames'] / fps * (1 - fraction) / fraction)} left")
    return fraction if limits else None, ", ".join(facts)


def _job_states(jobs: Jobs, states: Mapping[str, JobState]) -> str:
    alike = defaultdict(list)
    for index, job in sorted(jobs.collectors.items()):
        if job in states and index != EVALUATOR:
            alike[states[job]].append(str(index))
    parts = [f"learner {states[job]}" for job in jobs.learners if job in states]
    if (evaluator := jobs.collectors.get(EVALUATOR)) in states:
        parts.append(f"evaluator {states[str(evaluator)]}")
    return "; ".join(parts + [f"collector {','.join(indices)} {state}" for state, indices in alike.items()])


def score(result: Result) -> str:
    return number(result.objective) + (" (training)" if result.objective_source == "recent_training" else "")
