"""A run whose learner is this very process, so that a debugger can reach all of it."""

import contextlib
import signal

from rlexp.core.signals import Interrupt
from rlexp.launch.display import Display
from rlexp.launch.point import Point
from rlexp.launch.provenance import code_folders
from rlexp.run.events import logging_to
from rlexp.run.result import Result, unfinished_result, write_result


def run_in_process(point: Point, interrupt: Interrupt, display: Display) -> Result:
    from rlexp.core.ranks import Ranks
    from rlexp.training.roles import run_learner

    run = point.run
    interrupt.insist_on(signal.SIGINT)
    # The display is drawn from the training thread, so it stands still at a breakpoint.
    with display.following(point), logging_to(run, "learner", 0), contextlib.chdir(code_folders(run)[0]):
        try:
            return run_learner(run, point.config, interrupt, Ranks(), lambda: display.update(point))
        except KeyboardInterrupt:
            write_result(result := unfinished_result(run, "interrupted"))
            return result
