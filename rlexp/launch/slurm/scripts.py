"""The batch script of each kind of job. submitit writes it."""

import dataclasses
import itertools
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any

from submitit.slurm.slurm import _make_sbatch_string

from rlexp.config.references import for_jobs
from rlexp.config.schema import LauncherConfig, Resources
from rlexp.experiment.building import build_option, config_values
from rlexp.launch.backend import role_of
from rlexp.launch.local import RANK_VARIABLES
from rlexp.launch.point import Point, slug
from rlexp.launch.provenance import code_folders
from rlexp.launch.slurm.cluster import Batch
from rlexp.run.directory import RunDirectory


def batch_for(point: Point, indices: Sequence[int] = (), dependency: str = "") -> Batch:
    """For the array of the collectors with these `indices`, or with none for the learner."""
    role = "collector" if indices else "learner"
    return _batch([point], role, lambda launcher: _script(point, launcher, indices, dependency))


def pack_batch(points: Sequence[Point], home: RunDirectory, size: int) -> Batch:
    """For a job that trains `size` of the points at a time. They have their own CPUs and memory, and share its GPUs."""

    def script(launcher: LauncherConfig) -> str:
        each = launcher.learner
        memory = each.mem_gb and each.mem_gb * size
        resources = dataclasses.replace(each, cpus_per_task=each.cpus_per_task * size, mem_gb=memory)
        parameters = _of_any_job(home, str(points[0].config.name), "pack", resources, "pack-%j.log")
        own = {"output": str(home.logs / "pack-batch-%j.log"), "chdir": code_folders(points[0].run)[0]}
        parameters["additional_parameters"] |= {
            key: x for key, x in own.items() if key not in each.additional_parameters
        }
        return _written(home, parameters | {"nodes": 1})

    return _batch(points, "learner", script)


def _batch(points: Sequence[Point], role: str, write: Callable[[LauncherConfig], str]) -> Batch:
    config = points[0].config
    script = write(config.launcher)
    options = _options_in(script)
    variables = for_jobs([each for point in points for each in point.config.references])
    if any(each.place[0] == "launcher" for each in config.references):
        stored = build_option("launcher", config_values(config)["launcher"])
        setup, commands = _setup_through_variables(getattr(stored, role).setup, getattr(config.launcher, role).setup)
        setattr(stored, role, dataclasses.replace(getattr(stored, role), setup=setup))
        script = re.sub(r"(?m)^#SBATCH (?=.*\$\{oc\.env:)", "# On the command line: ", write(stored))
        variables |= commands
    return Batch(script, options, variables)


def _setup_through_variables(stored: list[str], resolved: list[str]) -> tuple[list[str], dict[str, str]]:
    """A command with a value from the environment reaches the script in a variable. Returns the lines, and those."""
    lines = []
    variables = {}
    for number, (line, command) in enumerate(zip(stored, resolved, strict=True)):
        if line != command:
            variables[f"RLEXP_SETUP_{number}"] = command
            line = f'eval "${{RLEXP_SETUP_{number}:?was not passed on by sbatch}}"'
        lines.append(line)
    return lines, variables


def _options_in(script: str) -> list[str]:
    head = itertools.takewhile(lambda line: not line or line.startswith("#"), script.split("\n"))
    return [word for line in head if line.startswith("#SBATCH ") for word in shlex.split(line)[1:]]


def _script(point: Point, launcher: LauncherConfig, indices: Sequence[int], dependency: str) -> str:
    parameters = _parameters(point, launcher, indices)
    extra = parameters["additional_parameters"]
    if conditions := list(filter(None, [extra.get("dependency"), dependency])):
        extra["dependency"] = ",".join(conditions)
    if len(indices) > 1:
        parameters |= {"map_count": len(indices), "array_parallelism": len(indices)}
    return _written(point.run, parameters)


def _written(run: RunDirectory, parameters: dict[str, Any]) -> str:
    command = shlex.join([sys.executable, "-u", "-m", "submitit.core._submit", str(run.submitit)])
    return _make_sbatch_string(command, run.submitit, **parameters)


def _parameters(point: Point, launcher: LauncherConfig, indices: Sequence[int]) -> dict[str, Any]:
    config, run = point.config, point.run
    name = f"{config.name}-{point.place}" if point.within else str(config.name)
    if indices:
        role, index = role_of(indices[0])
        log = f"{role}-{'%a' if len(indices) > 1 else index}.log"
        return _of_any_job(run, name, role, launcher.collector, log)
    parameters = _of_any_job(run, name, "learner", launcher.learner, "learner-%t.log")
    per_node = min(launcher.learner.tasks_per_node, config.topology.learners)
    parameters["srun_args"].append("--kill-on-bad-exit=1")
    aftermath = shlex.join([sys.executable, "-m", "rlexp.launch.aftermath", str(run.path)])
    shape = {"nodes": config.topology.learners // per_node, "ntasks_per_node": per_node}
    return {**parameters, **shape, "teardown": [aftermath]}


def _of_any_job(run: RunDirectory, name: str, role: str, resources: Resources, log: str) -> dict[str, Any]:
    """Arguments of submitit's script writer. Whatever the config leaves null is left to the site."""
    cpus, limit = resources.cpus_per_task, resources.timeout_min
    extra = {key.replace("-", "_"): value for key, value in resources.additional_parameters.items()}
    ours = {"output": str(run.logs / f"{role}-batch.log"), "chdir": code_folders(run)[0], "requeue": True}
    return {
        "job_name": f"{slug(name)}-{role}",
        **{key: getattr(resources, key) for key in ("partition", "account", "qos", "constraint", "cpus_per_task")},
        "gpus_per_node": resources.gpus_per_node or None,
        "mem": resources.mem_gb and f"{round(resources.mem_gb * 1024)}MB",
        "time": limit,
        "wckey": None,
        "ntasks_per_node": 1,  # or an exclusive job gets a task for each CPU
        # The warning before a time limit must leave time both to train before it and to checkpoint after it.
        "signal_delay_s": min(120, limit * 15) if limit else 120,
        "stderr_to_stdout": True,
        "setup": [
            f"unset {' '.join(RANK_VARIABLES)} WANDB_SERVICE",
            f"export OMP_NUM_THREADS={cpus} OPENBLAS_NUM_THREADS={cpus}",
            *resources.setup,
        ],
        "srun_args": [f"--output={run.logs / log}", "--open-mode=append", f"--cpus-per-task={cpus}", "--export=ALL"],
        "additional_parameters": {key: x for key, x in (ours | extra).items() if x is not False and x is not None},
    }
