"""The last command of a learner's batch script. It requeues the job if need be, so a run needs no launcher on SLURM.

Scripts that wait in SLURM's queue name this module, so it cannot move.
"""

import os
import sys
from contextlib import suppress

from rlexp.launch.ensemble.study_report import write_summary_if_last
from rlexp.launch.restarts import should_restart
from rlexp.launch.slurm.cluster import SlurmError
from rlexp.launch.status import cluster_of, slurm_jobs
from rlexp.run.directory import RunDirectory
from rlexp.run.files import read_json, write_json
from rlexp.run.locks import is_superseded
from rlexp.run.result import read_result, unfinished_result, write_result


def end_batch_script(run: RunDirectory) -> int:
    """Requeue the job or clean up after it, and return its exit status."""
    if not run.config.exists() or is_superseded(run.learner_lock):
        return 1
    job = os.environ.get("SLURM_JOB_ID", "")
    cluster = cluster_of(run)
    result = read_result(run)
    was_signalled = result and result.status == "interrupted"
    if should_restart(run, preempted=bool(was_signalled) and cluster.is_preempted(job)):
        try:
            cluster.requeue(job)
            return 0
        except SlurmError as error:  # a launcher that is waiting submits a new job
            write_json(run.deaths, read_json(run.deaths) | {"was_not_requeued": True})
            write_result(unfinished_result(run, "interrupted", f"SLURM would not requeue the learner: {error}"))
    result = read_result(run)
    assert result
    if result.status != "interrupted":  # SLURM may be preempting the learner, and then it needs its collectors again
        with suppress(SlurmError):
            cluster.cancel(slurm_jobs(run).collectors.values(), "--state=PENDING")
    write_summary_if_last(run)
    return int(result.status not in ("finished", "paused"))


if __name__ == "__main__":
    sys.exit(end_batch_script(RunDirectory(sys.argv[1])))
