"""Acting on a live run from any shell: cancelling it, or joining it as one more collector."""

import dataclasses
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rlexp.algorithms.config import OwnLoop
from rlexp.core.errors import ConfigError, RunError
from rlexp.launch.jobs import load_config, locate_learner
from rlexp.launch.status import cluster_of, is_alive, queued_jobs, slurm_jobs, ticket_of
from rlexp.launch.supervisor import SAVE_S
from rlexp.run.directory import RunDirectory, find_runs
from rlexp.run.files import exists
from rlexp.run.locks import is_locked
from rlexp.run.result import unfinished_result, write_unless_present
from rlexp.system.importing import import_user_code
from rlexp.system.signals import Interrupt


def cancel_runs(runs: list[RunDirectory]) -> None:
    for run in runs[::-1]:  # the last first, so that none starts because another has ended
        run.ask_to_halt()
    deadline = time.monotonic() + SAVE_S
    cancelled: set[str] = set()
    while left := [run for run in runs if is_alive(run) or queued_jobs(run)]:
        jobs = [(cluster_of(run), job) for run in left for job in _own_jobs(run) if job not in cancelled]
        _withdraw_from_packs(left)
        for cluster in {cluster for cluster, _ in jobs}:
            cluster.cancel([job for its, job in jobs[::-1] if its is cluster])
        cancelled.update(job for _, job in jobs)
        if time.monotonic() > deadline:
            raise RunError(
                f"The run in {left[0].path} has not ended after {SAVE_S:g} s. Its processes/ names its jobs."
            )
        time.sleep(0.25)
    for run in runs:
        write_unless_present(unfinished_result(run, "interrupted"))


def cancel_search(home: RunDirectory) -> None:
    """A search ends when one of its runs is cancelled. It may be between two runs, or have just started another."""
    deadline = time.monotonic() + SAVE_S
    while is_locked(home.search_lock):
        if time.monotonic() > deadline:
            raise RunError(f"The search in {home.path} has not ended after {SAVE_S:g} s. End its `rlexp tune`.")
        cancel_runs([run for run in find_runs(home.path) if not exists(run.result) and is_alive(run)])
        time.sleep(0.1)


def _own_jobs(run: RunDirectory) -> list[str]:
    return [] if slurm_jobs(run).ticket else list(queued_jobs(run))


def _withdraw_from_packs(runs: list[RunDirectory]) -> None:
    """A packed job goes on with its other runs. Those that are pending are cancelled once no run waits for them."""
    queues = {}
    for run in runs:
        if file := slurm_jobs(run).ticket:
            tickets, name = ticket_of(file)
            tickets.withdraw(name, cluster_of(run).jobs(0.5))
            queues[tickets.folder] = tickets, cluster_of(run)
    for tickets, cluster in queues.values():
        if all(holders := tickets.holders().values()):
            cluster.cancel([job for job in tickets.jobs() if job not in holders], "--state=PENDING")


def join_folder(run: RunDirectory, transport: str | None, interrupt: Interrupt, say: Callable[[str], None]) -> str:
    if run.read_config()["algorithm"]["name"] == OwnLoop.name:
        raise ConfigError("delayed_launcher deals its envs out to a fixed number of jobs. Raise its num_jobs instead.")
    if not is_alive(run):
        raise ConfigError(f"The run in {run.path} is not going. Start it with `rlexp resume`, then join.")
    if not (topology := load_config(run).topology).remote:
        raise ConfigError(f"A run with topology={topology.name} takes no collectors. It needs topology=sync or async.")
    from rlexp.jobs.collector_job import run_collector

    learner = dataclasses.replace(locate_learner(run, random.randrange(2**31)), transport=transport)
    with _noise_to(run.logs / f"joined-{os.getpid()}.log"):
        return run_collector(learner, None, interrupt, run, say)


def join_address(
    address: str, transport: str | None, wait_s: float, interrupt: Interrupt, say: Callable[[str], None]
) -> str:
    if not (token := os.environ.get("RLEXP_TOKEN", "").strip()):
        raise ConfigError(
            "Joining by address needs the run's secret. Set RLEXP_TOKEN to the contents of its token file."
        )
    from rlexp.collect.client import LearnerLocator
    from rlexp.jobs.collector_job import run_collector

    import_user_code([], [os.getcwd()])
    learner = LearnerLocator(lambda: address, lambda: True, token, wait_s, transport)
    with tempfile.TemporaryDirectory() as folder, _noise_to(Path(folder, "log")):
        return run_collector(learner, None, interrupt, None, say)


@contextmanager
def _noise_to(path: Path) -> Iterator[None]:
    """Redirect stderr to a file, since the transports write warnings from C++ whenever a peer goes away."""
    sys.stderr.flush()
    terminal = os.dup(2)
    try:
        with path.open("ab") as file:
            os.dup2(file.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(terminal, 2)
        os.close(terminal)
