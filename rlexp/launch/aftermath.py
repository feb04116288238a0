"""The last command of a learner's batch script. It requeues the job if need be, so a run needs no launcher on SLURM.

Scripts that wait in SLURM's queue name this module, so it cannot move.
"""

import os
import sys
import traceback
from contextlib import suppress

from rlexp.launch.ensemble.reporting import write_summary_if_last
from rlexp.launch.restarts import should_restart
from rlexp.launch.slurm import commands
from rlexp.launch.status import slurm_jobs
from rlexp.run.directory import RunDirectory
from rlexp.run.files import read_json
from rlexp.run.result import read_result, unfinished_result, write_result


def end_batch_script(run: RunDirectory) -> int:
    """Requeue the job or clean up after it, and return its exit status."""
    if should_restart(run):
        try:
            commands.requeue(os.environ["SLURM_JOB_ID"])
            return 0
        except commands.SlurmError as error:
            write_result(unfinished_result(run, "interrupted", f"SLURM would not requeue the learner: {error}"))
    result = read_result(run)
    assert result
    if result.status != "interrupted":  # SLURM may be preempting the learner, and then it needs its collectors again
        with suppress(commands.SlurmError):
            commands.cancel(slurm_jobs(run).collectors.values(), "--state=PENDING")
    if (place := read_json(run.provenance).get("place")) and run.path.match(place) and not _is_awaited(run):
        try:
            write_summary_if_last(run, run.path.parents[place.count("/")])
        except Exception:  # a failed report must not change the job's exit status
            traceback.print_exc()
    return int(result.status not in ("finished", "paused"))


def _is_awaited(run: RunDirectory) -> bool:
    return bool(run.read_config()["launcher"]["wait"])


if __name__ == "__main__":
    sys.exit(end_batch_script(RunDirectory(sys.argv[1])))
