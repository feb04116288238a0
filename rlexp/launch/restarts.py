"""What follows the end of a learner: a result, or another start.

The local launcher asks `should_restart`. On SLURM the learner's batch script ends by running this module, so that a
run needs no launcher to survive.
"""

from contextlib import suppress

from rlexp.algorithms.config import OwnLoop
from rlexp.core.watchdog import read_watchdog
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
    ranks = [
        read_watchdog(run.watchdog_file("learner", rank), topology["stall_s"]) for rank in range(topology["learners"])
    ]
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
