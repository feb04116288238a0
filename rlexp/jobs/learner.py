"""The learner's job: put the training loop together, run it, and leave a result."""

import functools
import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from rlexp import runtime
from rlexp.collect.dispatcher import Dispatcher
from rlexp.collect.sources import Source
from rlexp.config.building import config_values
from rlexp.config.schema import Config, NoLoggerConfig
from rlexp.core.errors import RankLostError, describe
from rlexp.core.process import tuned_torch
from rlexp.core.ranks import Ranks
from rlexp.core.seeds import derive_seed
from rlexp.core.signals import Interrupt
from rlexp.jobs.topologies import make_evaluator, make_source, serve_collectors
from rlexp.run.directory import RunDirectory
from rlexp.run.files import read_json
from rlexp.run.result import Result, unfinished_result, write_result
from rlexp.run.wandb_mirror import WandbMirror
from rlexp.training.callbacks import Callbacks
from rlexp.training.checkpointing import Checkpointer
from rlexp.training.loop import Loop, limit_is_reached
from rlexp.training.metrics import Tracker
from rlexp.training.reporting import Reporter
from rlexp.training.restore import start_learner

log = logging.getLogger(__name__)


def run_learner(
    run: RunDirectory,
    config: Config,
    interrupt: Interrupt,
    ranks: Ranks,
    on_progress: Callable[[dict[str, Any]], object] = bool,
) -> Result:
    """Train the run, or resume it. A failure is returned as a result. Only the loss of another rank raises."""
    is_rank_zero = ranks.rank == 0

    def watch(progress: dict[str, Any]) -> None:
        if halt := read_json(run.halt):
            interrupt.halt(halt["error"])
        on_progress(progress)

    with ExitStack() as stack:
        stack.enter_context(tuned_torch(config.launcher.learner.cpus_per_task))
        if is_rank_zero:
            stack.enter_context(run.lock("learner"))
            run.result.unlink(missing_ok=True)
        start = ranks.gather(run.count_start() if is_rank_zero else 0)[0]
        run.register("learner", ranks.rank)
        runtime._seed(derive_seed(config.seed, "learner", ranks.rank))
        logger = config.logger if is_rank_zero else NoLoggerConfig()
        mirror = WandbMirror(run, logger, _label(run), config_values(config))
        stack.callback(mirror.close)
        source: Source | None = None
        try:
            learner, counters = start_learner(run, config, ranks)
            tracker = Tracker(counters)
            reporter = Reporter(run, learner, tracker, mirror, start, watch)
            checkpointer = Checkpointer(run, config, learner, tracker)
            callbacks = Callbacks(config, is_rank_zero, interrupt.halt)
            stack.callback((evaluator := make_evaluator(config, counters, learner, interrupt)).close)
            source = make_source(config, counters, ranks, start, interrupt)
            if isinstance(source, Dispatcher):
                serve_collectors(source, run, config, ranks.rank, stack)
            stack.callback(source.close, final=False)
            stop = functools.partial(limit_is_reached, config.stop, evaluator)
            result = Loop(config, learner, source, evaluator, stop, reporter, checkpointer, callbacks, interrupt).run()
        except RankLostError:
            raise
        except Exception as error:
            log.info("The learner failed", exc_info=True)
            result = unfinished_result(run, "failed", describe(error))
        if is_rank_zero:
            write_result(result)
        else:
            run.amend("learner", ranks.rank, error=result.error)
        if source:
            # SLURM sends the same signal to a job that it cancels and to one that it will start again.
            may_return = config.launcher.name == "slurm" and result.status == "interrupted" and not interrupt.halted
            source.close(final=not may_return)
        if is_rank_zero:
            _draw(run, config)
        mirror.summarize(result)
    return result


def _label(run: RunDirectory) -> str:
    member = [] if run.member is None else [run.path.name]
    return " ".join([run.read_config()["name"], *read_json(run.provenance).get("swept", []), *member])


def _draw(run: RunDirectory, config: Config) -> None:
    from rlexp.run.curve import draw_curve

    try:
        draw_curve(run, f"{_label(run)}: {config.algorithm.name} on {config.env.id}")
    except Exception as error:
        log.warning("The learning curve could not be drawn: %s", error)
