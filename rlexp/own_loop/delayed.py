"""`delayed_launcher`: submit the user's `main` and its collector jobs together, from outside any job."""

import dataclasses
import functools
import signal
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import cloudpickle

from rlexp.algorithms.config import OwnLoop
from rlexp.config import schema
from rlexp.config.fields import build
from rlexp.core.errors import ConfigError, RunError, suggest
from rlexp.launch.checks import check_launcher
from rlexp.launch.display import Display
from rlexp.launch.point import Point, new_folder
from rlexp.launch.run_queue import RunQueue
from rlexp.launch.slurm import cluster
from rlexp.own_loop import jobs
from rlexp.run.directory import RunDirectory
from rlexp.system.signals import catch_signals

P = ParamSpec("P")
R = TypeVar("R")
Conf = Mapping[str, Any] | None

TRANSPORTS = {"rpc": schema.TransportConfig, "distributed": schema.GlooConfig}
ALIASES = {"time": "timeout_min", "name": "job_name", "ntasks_per_node": "tasks_per_node"}
SBATCH_OPTIONS = ["job_name", "comment", "exclude", "nodelist", "gres", "exclusive", "dependency", "wckey"]
SBATCH_OPTIONS += ["mem", "mem_per_cpu", "mem_per_gpu", "gpus_per_task", "mail_type", "mail_user"]


def delayed_launcher(
    num_jobs: int = 2,
    framework: str = "rpc",
    backend: str = "gloo",
    tcpport: int | str | None = None,
    submitit_main_conf: Conf = None,
    submitit_collection_conf: Conf = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a function, so that a call runs it as a job beside `num_jobs` collector jobs and returns its result.

    The jobs are SLURM's where there is a cluster, and local otherwise. Inside, `DistributedCollector` puts the
    collector jobs to work. If the function raises, the call raises RuntimeError with its traceback.
    """
    if callable(num_jobs):
        raise ConfigError("delayed_launcher takes arguments. Write @rlexp.delayed_launcher(num_jobs=2).")
    if not isinstance(num_jobs, int) or num_jobs < 1:
        raise ConfigError(f"num_jobs must be a whole number of at least 1, but is {num_jobs!r}.")
    if framework not in TRANSPORTS:
        raise ConfigError(f"There is no framework {framework}. {suggest(str(framework), TRANSPORTS)}")
    if backend != "gloo":
        raise ConfigError(f'Experience travels through the CPU, so backend cannot be {backend}. Say backend="gloo".')
    port = int(tcpport) if isinstance(tcpport, str) and tcpport.isdecimal() else tcpport
    transport = build(TRANSPORTS[framework], {"port": port}, "transport.")
    learner = _resources(schema.LearnerResources, submitit_main_conf, "submitit_main_conf")
    collector = _resources(schema.Resources, submitit_collection_conf, "submitit_collection_conf")

    def decorate(main: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(main)
        def submit(*args: P.args, **kwargs: P.kwargs) -> R:
            kind = schema.SlurmConfig if cluster.is_available() else schema.LauncherConfig
            config = schema.Config(OwnLoop(), transport=transport, name=getattr(main, "__name__", "main"))
            config.launcher = kind(learner=learner, collector=collector)
            config.logger = schema.NoLoggerConfig()
            config.topology.collectors = num_jobs
            config.stop.frames = None
            return _launch(config, cloudpickle.dumps(functools.partial(main, *args, **kwargs)))

        return submit

    return decorate


def _resources(cls: Any, conf: Conf, name: str) -> Any:
    fields = {field.name for field in dataclasses.fields(schema.Resources)}
    values: dict[str, Any] = {}
    extra = {}
    for given, value in (conf or {}).items():
        key = ALIASES.get(given.removeprefix("slurm_"), given.removeprefix("slurm_"))
        if key in fields:
            values[key] = value
        elif key in SBATCH_OPTIONS:
            extra[key] = value
        elif key not in ("nodes", "tasks_per_node"):
            raise ConfigError(f"{name} has no key {given}. {suggest(key, [*fields, *SBATCH_OPTIONS], 'slurm_')}")
        elif value != 1:
            raise ConfigError(f"Each job is one process, so {given} must be 1 in {name}. For more, raise num_jobs.")
    values["additional_parameters"] = {**extra, **values.get("additional_parameters", {})}
    return build(cls, values, f"{name}.")


def _launch(config: schema.Config, call: bytes) -> Any:
    run = RunDirectory(new_folder(str(config.name)))
    config.run_dir = str(run.path)
    point = Point(config, run, entries=(functools.partial(jobs.main_job, call=call), jobs.collector_job))
    check_launcher(point)
    with catch_signals() as interrupt, RunQueue(interrupt, Display()) as queue:
        [result] = queue.run([point]).values()
    if interrupt.received:
        signal.raise_signal(interrupt.received[0])
    if result.status != "finished":
        raise RunError(f"{config.name} {result.status} in {run.path}. {result.error or ''}".strip())
    return cloudpickle.loads((run.submitit / jobs.RETURNED).read_bytes())
