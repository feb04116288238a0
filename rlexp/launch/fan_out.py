"""Running a list of points: check them all, and put those that are not finished through the queue."""

from rlexp.launch.checks import check_points
from rlexp.launch.display import Display
from rlexp.launch.ensemble.evolution import evolve
from rlexp.launch.point import Point
from rlexp.launch.resume import notes, prepare_resume
from rlexp.launch.run_queue import RunQueue
from rlexp.launch.study import admit_new_runs
from rlexp.launch.torchrun import is_torchrun, run_as_rank
from rlexp.run.result import Result


def launch(points: list[Point], queue: RunQueue, resuming: bool = False) -> list[Result]:
    """Run the points. If any is refused, raise ConfigError before a job starts or a folder is made."""
    display = queue.display
    if is_torchrun():
        return [run_as_rank(points[0], queue.interrupt, display, resuming)]
    if not resuming:
        admit_new_runs(points)
    results = {point.run.path: result for point in points if (result := prepare_resume(point, resuming))}
    todo = [point for point in points if point.run.path not in results]
    if results:
        which = f"{len(results)} of {len(points)} runs" if points[0].within else next(iter(results))
        display.say(f"Already finished: {which}. A higher stop.frames extends a run.")
    if todo:
        check_points(todo)
        say_notes(todo, display)
        queue.interrupt.is_abrupt = False
        display.plan(points, results)
        if evolving := [point for point in points if point.config.ensemble.evolve.params]:
            results |= {result.run_dir: result for result in evolve(evolving, results, queue)}
        if others := [point for point in todo if not point.config.ensemble.evolve.params]:
            results |= queue.run(others)
    return [results[point.run.path] for point in points]


def say_notes(points: list[Point], display: Display) -> None:
    for note in (note for point in points for note in notes(point.config)):
        display.say_once(note)
    if len(points) > 1 and points[0].config.env.index_kwarg and points[0].config.launcher.max_parallel != 1:
        display.say_once("Each run counts env.index_kwarg from 0. If runs would clash, add launcher.max_parallel=1.")
