"""The two roles of a run, each one function: set up, work, and leave a record of how it went."""

import dataclasses
import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from rlexp import runtime
from rlexp.collect.client import CollectorClient, LearnerLocator
from rlexp.collect.collector import Collector, Worker, collector_seed
from rlexp.collect.dispatcher import Dispatcher
from rlexp.collect.sources import InlineSource, Source
from rlexp.collect.stragglers import Stragglers
from rlexp.config.building import build_config, config_values
from rlexp.config.schema import Config, DecentralizedConfig, NoLoggerConfig
from rlexp.core.errors import RankLostError, describe
from rlexp.core.importing import import_user_code
from rlexp.core.process import tuned_torch
from rlexp.core.ranks import Ranks
from rlexp.core.seeds import derive_seed
from rlexp.core.signals import Interrupt
from rlexp.external.source import GatewayDispatcher
from rlexp.run.directory import RunDirectory
from rlexp.run.files import read_json
from rlexp.run.result import Result, unfinished_result, write_result
from rlexp.run.wandb_mirror import WandbMirror
from rlexp.training.callbacks import Callbacks
from rlexp.training.external_loop import ExternalLoop
from rlexp.training.loop import Loop
from rlexp.training.metrics import Tracker
from rlexp.training.recorder import Recorder
from rlexp.training.restore import start_learner
from rlexp.transport.link import Server
from rlexp.transport.network import listening_interface

log = logging.getLogger(__name__)


def run_learner(
    run: RunDirectory,
    config: Config,
    interrupt: Interrupt,
    ranks: Ranks,
    on_progress: Callable[[dict[str, Any]], object] = bool,
) -> Result:
    """Train, or resume, the run in `run`. A failure is a result too; only losing another rank raises."""
    leads = ranks.rank == 0

    def watch(progress: dict[str, Any]) -> None:
        if halt := read_json(run.halt):
            interrupt.halt(halt["error"])
        on_progress(progress)

    with ExitStack() as stack:
        stack.enter_context(tuned_torch(config.launcher.learner.cpus_per_task))
        if leads:
            stack.enter_context(run.lock("learner"))
            run.result.unlink(missing_ok=True)
        start = ranks.gather(run.count_start() if leads else 0)[0]
        run.register("learner", ranks.rank)
        runtime._seed(derive_seed(config.seed, "learner", ranks.rank))
        mirror = WandbMirror(run, config.logger if leads else NoLoggerConfig(), _label(run), config_values(config))
        stack.callback(mirror.close)
        source: Source | None = None
        try:
            learner, counters = start_learner(run, config, ranks)
            tracker = Tracker(counters)
            recorder = Recorder(
                run, config, learner, tracker, mirror, start, watch, Callbacks(config, leads, interrupt.halt)
            )
            stack.callback(recorder.close)
            source = _open_source(run, config, ranks, start, interrupt, stack)
            stack.callback(source.close, final=False)
            loop = ExternalLoop if config.topology.name == "external" else Loop
            result = loop(config, learner, source, tracker, recorder, interrupt).run()
        except RankLostError:
            raise
        except Exception as error:
            log.info("The learner failed", exc_info=True)
            result = unfinished_result(run, "failed", describe(error))
        if leads:
            write_result(result)
        else:
            run.amend("learner", ranks.rank, error=result.error)
        if source:
            # SLURM sends the same signal to a job that it cancels and to one that it will start again.
            may_return = config.launcher.name == "slurm" and result.status == "interrupted" and not interrupt.halted
            source.close(final=not may_return)
        if leads:
            _draw(run, config)
        mirror.summarize(result)
    return result


def _label(run: RunDirectory) -> str:
    member = [run.path.name] * (run.member is not None)
    return " ".join([run.read_config()["name"], *read_json(run.provenance).get("swept", []), *member])


def _draw(run: RunDirectory, config: Config) -> None:
    from rlexp.run.curve import draw_curve

    try:
        draw_curve(run, f"{_label(run)}: {config.algorithm.name} on {config.env.id}")
    except Exception as error:
        log.warning("The learning curve could not be drawn: %s", error)


def _open_source(
    run: RunDirectory, config: Config, ranks: Ranks, start: int, interrupt: Interrupt, stack: ExitStack
) -> Source:
    def seed_for(index: int, replacements: int) -> int:
        return collector_seed(config.seed, index, start, replacements)

    topology = config.topology
    if not topology.remote:
        length = config.algorithm.rollout_length
        return InlineSource(
            lambda index, replacements: Collector.from_config(config, index, seed_for(index, replacements)),
            ranks.share(topology.collectors),
            config.launcher.max_restarts,
            interrupt,
            Stragglers(topology, ranks, length) if isinstance(topology, DecentralizedConfig) else None,
        )
    welcome = {"config": config_values(config), "patience_s": topology.patience_s}
    one_at_a_time = config.algorithm.gradients_on_collectors and topology.name == "async"
    kind = GatewayDispatcher if topology.name == "external" else Dispatcher
    dispatcher = kind(topology, ranks, welcome, seed_for, interrupt.halt, one_at_a_time)
    transport = dataclasses.replace(config.transport, port=config.transport.port and config.transport.port + ranks.rank)
    interface = listening_interface(transport, config.launcher.name)
    server = Server(transport, interface, run.token(), dispatcher.handle, topology.collectors)
    stack.callback(server.close)
    run.amend("learner", ranks.rank, address=server.address)
    stack.callback(run.amend, "learner", ranks.rank, address=None)
    if transport.port:
        log.warning("Other machines can add collectors: RLEXP_TOKEN=... rlexp join %s", server.address)
    return dispatcher


def run_collector(
    learner: LearnerLocator, index: int | None, interrupt: Interrupt, make_worker: Callable[[Config, int, int], Worker]
) -> str:
    """Collect until there is no more to do, and return why. Everything but the learner's address comes from it."""
    with ExitStack() as stack:

        def make_collector(welcome: dict[str, Any]) -> Worker:
            import_user_code(welcome["config"]["imports"])
            config = build_config(welcome["config"])
            stack.enter_context(tuned_torch(config.launcher.collector.cpus_per_task))
            return make_worker(config, welcome["index"], welcome["seed"])

        return CollectorClient(learner, index, make_collector, interrupt).run()
