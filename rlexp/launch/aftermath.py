"""What follows the end of a learner: a result, or another start.

The local launcher asks `should_restart`. On SLURM the learner's batch script ends by running this module, so that a
run needs no launcher to survive.
"""

import os
import sys
import traceback
from contextlib import suppress

from rlexp.algorithms.config import OwnLoop
from rlexp.core.vitals import read_vitals
from rlexp.launch import squeue
from rlexp.launch.concluding import conclude_if_last
from rlexp.launch.status import slurm_jobs
from rlexp.run.directory import RunDirectory
from rlexp.run.events import tell
from rlexp.run.files import read_json, write_json
from rlexp.run.manifest import list_checkpoints
from rlexp.run.result import read_result, unfinished_result, write_result


def should_restart(run: RunDirectory) -> bool:
    """If not, the run has a result afterwards."""
    config, result = run.read_config(), read_result(run)
    timed_out = run.process("learner", 0).get("timed_out")
    if result and not (result.status == "interrupted" and timed_out and not run.halt.exists()):
        return False
    if halt := read_json(run.halt):
        write_result(unfinished_result(run, "failed" if halt["error"] else "interrupted", halt["error"]))
        return False
    for rank in range(config["topology"]["learners"]):
        if error := run.process("learner", rank).get("error"):
            write_result(unfinished_result(run, "failed", f"Learner {rank} failed: {error}"))
            return False
    if config["algorithm"]["name"] == OwnLoop.name:  # it has no checkpoint, and may not be safe to repeat
        write_result(unfinished_result(run, "failed", f"Its job died. {log_tail(run, 'learner', 0)}"))
        return False
    saved = next((folder.name for folder in list_checkpoints(run.checkpoints)), None)
    earlier = read_json(run.deaths)
    deaths = earlier["count"] + 1 if earlier and earlier["checkpoint"] == saved else int(not (timed_out and saved))
    write_json(run.deaths, {"checkpoint": saved, "count": deaths})
    what = "reached its time limit" if timed_out else "died"
    topology = config["topology"]
    ranks = [read_vitals(run.vitals("learner", rank), topology["stall_s"]) for rank in range(topology["learners"])]
    trace = next((vitals.error for vitals in ranks if vitals.error), None)
    got_anywhere = saved or read_json(run.progress).get("frames") or any(vitals.stepped for vitals in ranks)
    if any(vitals.hung for vitals in ranks) and not got_anywhere:
        write_result(unfinished_result(run, "failed", f"The env never made a step. {trace}"))
        return False
    if deaths > config["launcher"]["max_restarts"]:
        cause = "Raise launcher.learner.timeout_min." if timed_out else f"Out of memory? {log_tail(run, 'learner', 0)}"
        error = f"The learner {what} {deaths} times with no new checkpoint (launcher.max_restarts). {trace or cause}"
        write_result(unfinished_result(run, "failed", error))
        return False
    what += f" ({trace.splitlines()[-1]})" if trace else ""
    tell(run, f"The learner {what}, and starts again from {'its checkpoint' if saved else 'the beginning'}.")
    run.result.unlink(missing_ok=True)
    run.forget("learner")
    run.set_phase("restarting")
    return True


def log_tail(run: RunDirectory, role: str, index: int) -> str:
    for path in (run.log(role, index), run.logs / f"{role}-batch.log"):
        with suppress(OSError), path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 2000))
            if lines := file.read().decode(errors="replace").splitlines()[-8:]:
                return "\n".join([f"{path} ends:", *lines])
    return "It wrote no log."


def end_batch_script(run: RunDirectory) -> int:
    """The job's exit status."""
    if should_restart(run):
        try:
            squeue.requeue(os.environ["SLURM_JOB_ID"])
            return 0
        except squeue.SlurmError as error:
            write_result(unfinished_result(run, "interrupted", f"SLURM would not requeue the learner: {error}"))
    result = read_result(run)
    assert result
    if result.status != "interrupted":  # SLURM may be preempting the learner, and then it needs its collectors again
        with suppress(squeue.SlurmError):
            squeue.cancel(slurm_jobs(run).collectors.values(), "--state=PENDING")
    if (place := read_json(run.provenance).get("place")) and run.path.match(place) and not _is_awaited(run):
        try:
            conclude_if_last(run, run.path.parents[place.count("/")])
        except Exception:  # the job's status is the run's
            traceback.print_exc()
    return int(result.status != "finished")


def _is_awaited(run: RunDirectory) -> bool:
    return bool(run.read_config()["launcher"]["wait"])


if __name__ == "__main__":
    sys.exit(end_batch_script(RunDirectory(sys.argv[1])))
