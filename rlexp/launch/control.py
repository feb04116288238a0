"""Cancelling runs from any shell, whether or not their launcher is still there."""

import time

from rlexp.core.errors import RunError
from rlexp.launch.slurm import commands
from rlexp.launch.status import is_alive, queued_jobs
from rlexp.launch.supervisor import SAVE_S
from rlexp.run.directory import RunDirectory
from rlexp.run.result import unfinished_result, write_result


def cancel_runs(runs: list[RunDirectory]) -> None:
    for run in runs[::-1]:  # the last first, so that none starts because another has ended
        run.ask_to_halt()
    deadline, cancelled = time.monotonic() + SAVE_S, set[str]()
    while left := [run for run in runs if is_alive(run) or queued_jobs(run)]:
        jobs = [job for run in left for job in queued_jobs(run) if job not in cancelled]
        commands.cancel(jobs[::-1])
        cancelled.update(jobs)
        if time.monotonic() > deadline:
            raise RunError(
                f"The run in {left[0].path} has not ended after {SAVE_S:g} s. Its processes/ names its jobs."
            )
        time.sleep(0.25)
    for run in runs:
        if not run.result.exists():
            write_result(unfinished_result(run, "interrupted"))
