"""The state of a run, from its folder and from SLURM. It needs no launcher."""

import dataclasses
import functools
import logging
import shutil
from pathlib import Path
from typing import Any

from rlexp.launch.backend import Jobs, role_of
from rlexp.launch.slurm.cluster import Cluster, JobState, SlurmError, cluster_named
from rlexp.launch.slurm.tickets import Tickets, in_line
from rlexp.run.directory import RunDirectory
from rlexp.run.files import exists, read_json, write_json
from rlexp.run.locks import lives_here, this_process
from rlexp.run.result import read_result, unfinished_result

log = logging.getLogger(__name__)

SHOWN = ("phase", "train_return", "collectors")


def record_jobs(run: RunDirectory, launcher: str, jobs: Jobs) -> None:
    write_json(run.jobs, {"launcher": launcher, "by": this_process(), **dataclasses.asdict(jobs)}, durable=False)


def slurm_jobs(run: RunDirectory) -> Jobs:
    record = read_json(run.jobs)
    if record.get("launcher") != "slurm":
        return Jobs()
    if ticket := record.get("ticket"):
        tickets, name = ticket_of(ticket)
        return Jobs(tickets.jobs_for(name), {}, record["cluster"], ticket)
    collectors = {int(index): job for index, job in record["collectors"].items()}
    return Jobs(record["learners"], collectors, record.get("cluster"))


def ticket_of(file: str) -> tuple[Tickets, str]:
    return Tickets(Path(file).parent), Path(file).name


def cluster_of(run: RunDirectory) -> Cluster:
    return cluster_named(slurm_jobs(run).cluster)


def _can_ask_slurm(run: RunDirectory) -> bool:
    """It cannot where there is no SLURM, or for a folder that was copied away."""
    return bool(slurm_jobs(run).all() and shutil.which("squeue")) and run.read_config()["run_dir"] == str(run.path)


def queued_jobs(run: RunDirectory, max_age_s: float = 0.5) -> dict[str, JobState]:
    """The run's jobs that SLURM still holds."""
    if not _can_ask_slurm(run):
        return {}
    queue = cluster_of(run).jobs(max_age_s)
    jobs = slurm_jobs(run)
    queued = {job: queue[job] for job in jobs.all() if job in queue}
    if jobs.ticket:
        tickets, name = ticket_of(jobs.ticket)
        return queued if tickets.holder(name) else in_line(queued)
    return queued


def is_alive(run: RunDirectory) -> bool:
    """Whether the run is going on, or waiting for its turn."""
    learners = slurm_jobs(run).learners
    if read_json(run.learner_lock).get("job") in learners and _can_ask_slurm(run):  # a dead node's lock may remain
        return bool(queued_jobs(run).keys() & learners)
    return run.is_held() or bool(queued_jobs(run).keys() & learners) or _awaits_local_turn(run)


def _awaits_local_turn(run: RunDirectory) -> bool:
    record = read_json(run.jobs)
    return record.get("launcher") == "local" and not exists(run.result) and lives_here(record["by"])


def learner_is_expected(run: RunDirectory) -> bool:
    """Whether a collector that gets no answer should keep waiting. In doubt it should, since it has a deadline."""
    if exists(run.halt) or ((result := read_result(run)) and result.status != "interrupted"):
        return False
    if read_json(run.jobs).get("launcher") != "slurm":
        return is_alive(run)
    jobs = slurm_jobs(run)
    return not jobs.learners or cluster_of(run).may_hold(jobs.learners[0], askers=len(jobs.collectors))


def _queued_and_alive(run: RunDirectory) -> tuple[dict[str, JobState], bool]:
    """A run that has ended can be shown with no answer from SLURM. Of any other, only SLURM knows whether it waits."""
    try:
        return queued_jobs(run), is_alive(run)
    except SlurmError as error:
        if (result := read_result(run)) and result.status in ("finished", "failed"):
            _warn_once(f"SLURM did not answer, so no jobs are shown. {str(error).splitlines()[-1]}")
            return {}, False
        raise SlurmError(
            f"SLURM did not answer, so the state of {run.path} is not known. Try again on the cluster's login node.\n"
            f"{error}"
        ) from error


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)


def run_status(run: RunDirectory) -> dict[str, Any]:
    """The run's result so far, with its SLURM jobs. Here `status` can also be `running` or `pending`."""
    config = run.read_config()
    progress = read_json(run.progress)
    jobs = slurm_jobs(run)
    (queued, alive) = _queued_and_alive(run)
    result = read_result(run)
    if alive and (not result or result.status == "interrupted"):
        started = any(queued[job].running for job in queued.keys() & jobs.learners) if queued else run.is_held()
        result = unfinished_result(run, "running" if started else "pending")
    result = result or unfinished_result(run, "interrupted", "It ended with no result. `rlexp resume` carries it on.")
    roles = dict.fromkeys(jobs.learners, ("learner", 0)) | {job: role_of(i) for i, job in jobs.collectors.items()}
    return {
        **dataclasses.asdict(result),
        "run_dir": str(run.path),
        "name": config["name"],
        "swept": read_json(run.provenance).get("swept", []),
        **{key: progress.get(key) if alive else None for key in SHOWN},
        "jobs": [
            {"role": role, "index": index, "job_id": job, "state": state, "where": where}
            for job, (state, where) in queued.items()
            for role, index in [roles.get(job, ("learner", 0))]  # a packed run may just have changed its job
        ],
    }
