"""What runs inside a job. Signals are caught before the slow imports, so this module imports no torch."""

import logging
import os
import random
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import submitit

from rlexp.core.config import Config
from rlexp.core.errors import RunError, describe
from rlexp.core.signals import Interrupt, catch_signals
from rlexp.launch import squeue
from rlexp.launch.provenance import code_folders
from rlexp.launch.status import learner_is_expected
from rlexp.run.directory import RunDirectory
from rlexp.run.events import logging_to
from rlexp.training.setup import build_config, import_user_code

log = logging.getLogger(__name__)

TIME_LIMIT = signal.SIGUSR2  # what submitit has SLURM send


def load_config(run: RunDirectory) -> Config:
    values = run.read_config()
    import_user_code(values["imports"], code_folders(run))
    return build_config(values)


@contextmanager
def _job(run: RunDirectory, role: str, index: int) -> Iterator[Interrupt]:
    os.environ["RLEXP_JOB_ID"] = submitit.JobEnvironment().job_id
    with catch_signals(TIME_LIMIT) as interrupt, logging_to(run, role, index):
        try:
            yield interrupt
        except Exception as error:
            log.info("The %s failed", role, exc_info=True)
            run.amend(role, index, error=describe(error))
            raise


def learner_job(folder: str) -> None:
    run, rank = RunDirectory(folder), submitit.JobEnvironment().global_rank
    with _job(run, "learner", rank) as interrupt:
        from rlexp.core.ranks import Ranks
        from rlexp.training.roles import run_learner

        result = run_learner(run, load_config(run), interrupt, Ranks())
        run.amend("learner", rank, done=True, timed_out=TIME_LIMIT in interrupt.received)
    if result.status == "failed" and rank == 0:
        raise RunError(result.error)


def collector_job(folder: str, index: int) -> None:
    run = RunDirectory(folder)
    with _job(run, "collector", index) as interrupt:
        run.register("collector", index)
        log.info("Ending, since %s", collect_for(run, index, interrupt))
        if interrupt.received == [TIME_LIMIT] and learner_is_expected(run):
            squeue.requeue(os.environ["RLEXP_JOB_ID"])


def collect_for(
    run: RunDirectory,
    index: int | None,
    interrupt: Interrupt,
    on_join: Callable[[int], object] = bool,
    transport: str | None = None,
) -> str:
    """Work for the run's learner. With no `index`, this collector comes on top of the planned ones."""
    from rlexp.training.remote import Whereabouts
    from rlexp.training.roles import run_collector

    config = load_config(run)
    learners = config.topology.learners
    rank = random.randrange(learners) if index is None else index % learners
    learner = Whereabouts(
        address=lambda: run.process("learner", rank).get("address"),
        is_expected=lambda: learner_is_expected(run),
        token=run.token(),
        patience_s=config.topology.patience_s,
        transport=transport,
    )
    return run_collector(learner, index, interrupt, on_join)
