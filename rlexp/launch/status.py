"""The state of a run, from its folder and from SLURM. It needs no launcher."""

import dataclasses
import os
import shutil
import socket
from typing import Any

import psutil

from rlexp.launch.backend import Jobs, role_of
from rlexp.launch.slurm.commands import QUEUE, JobState, SlurmError
from rlexp.run.directory import RunDirectory
from rlexp.run.files import read_json, write_json
from rlexp.run.result import read_result, unfinished_result

SHOWN = ("phase", "train_return", "collectors")


def record_jobs(run: RunDirectory, launcher: str, jobs: Jobs) -> None:
    me = {"host": socket.gethostname(), "pid": os.getpid(), "since": psutil.Process().create_time()}
    write_json(run.jobs, {"launcher": launcher, "by": me, **dataclasses.asdict(jobs)}, durable=False)


def slurm_jobs(run: RunDirectory) -> Jobs:
    record = read_json(run.jobs)
    if record.get("launcher") != "slurm":
        return Jobs()
    return Jobs(record["learners"], {int(index): job for index, job in record["collectors"].items()})


def queued_jobs(run: RunDirectory, max_age_s: float = 0.5) -> dict[str, JobState]:
    """The run's jobs that SLURM still holds; none where there is no SLURM, as for a folder that was copied away."""
    ids = slurm_jobs(run).all()
    if not ids or not shutil.which("squeue") or run.read_config()["run_dir"] != str(run.path):
        return {}
    queue = QUEUE.jobs(max_age_s)
    return {job: queue[job] for job in ids if job in queue}


def is_alive(run: RunDirectory) -> bool:
    """Whether the run is going on, or waiting for its turn."""
    return run.is_held() or bool(queued_jobs(run).keys() & slurm_jobs(run).learners) or _awaits_local_turn(run)


def _awaits_local_turn(run: RunDirectory) -> bool:
    record = read_json(run.jobs)
    if record.get("launcher") != "local" or record["by"]["host"] != socket.gethostname() or run.result.exists():
        return False
    try:
        launcher = psutil.Process(record["by"]["pid"])
        return abs(launcher.create_time() - record["by"]["since"]) < 2 and launcher.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def learner_is_expected(run: RunDirectory) -> bool:
    """Whether a collector that gets no answer should keep waiting. In doubt it should, since it has a deadline."""
    if run.halt.exists() or ((result := read_result(run)) and result.status != "interrupted"):
        return False
    if read_json(run.jobs).get("launcher") != "slurm":
        return is_alive(run)
    learners = slurm_jobs(run).learners
    try:
        return not learners or bool(QUEUE.jobs(max_age_s=5).keys() & learners)
    except SlurmError:
        return True


def run_status(run: RunDirectory) -> dict[str, Any]:
    """The run's result so far, with its SLURM jobs. Here `status` can also be `running` or `pending`."""
    config, progress, queued, jobs = run.read_config(), read_json(run.progress), queued_jobs(run), slurm_jobs(run)
    alive, result = is_alive(run), read_result(run)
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
            {"role": roles[job][0], "index": roles[job][1], "job_id": job, "state": state, "where": where}
            for job, (state, where) in queued.items()
        ],
    }
