"""A collector in this process, on top of a run's planned ones."""

import dataclasses
import os
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rlexp.algorithms.config import OwnLoop
from rlexp.core.errors import ConfigError
from rlexp.core.importing import import_user_code
from rlexp.core.signals import Interrupt
from rlexp.launch.jobs import load_config, locate_learner
from rlexp.launch.status import is_alive
from rlexp.run.directory import RunDirectory


def join_folder(run: RunDirectory, transport: str | None, interrupt: Interrupt, say: Callable[[str], None]) -> str:
    if run.read_config()["algorithm"]["name"] == OwnLoop.name:
        raise ConfigError("delayed_launcher deals its envs out to a fixed number of jobs. Raise its num_jobs instead.")
    if not is_alive(run):
        raise ConfigError(f"The run in {run.path} is not going. Start it with `rlexp resume`, then join.")
    if not (topology := load_config(run).topology).remote:
        raise ConfigError(f"A run with topology={topology.name} takes no collectors. It needs topology=sync or async.")
    from rlexp.jobs.collector import run_collector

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
    from rlexp.jobs.collector import run_collector

    import_user_code([], [os.getcwd()])
    learner = LearnerLocator(lambda: address, lambda: True, token, wait_s, transport)
    with tempfile.TemporaryDirectory() as folder, _noise_to(Path(folder, "log")):
        return run_collector(learner, None, interrupt, None, say)


@contextmanager
def _noise_to(path: Path) -> Iterator[None]:
    """The transports write warnings from C++ whenever a peer goes away."""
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
