"""The two roles of a run, each one function: set up, work, and leave a record of how it went."""

import dataclasses
import logging
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from rlexp import runtime
from rlexp.core.config import Config, LoggerConfig, NoLoggerConfig
from rlexp.core.errors import ConfigError, RunError
from rlexp.core.ranks import Ranks
from rlexp.core.seeds import derive_seed
from rlexp.core.signals import Interrupt
from rlexp.run.directory import RunDirectory
from rlexp.run.files import read_json
from rlexp.run.result import Result, unfinished_result, write_result
from rlexp.run.wandb_mirror import WandbMirror
from rlexp.training.collector import Collector, collector_seed
from rlexp.training.dispatcher import Dispatcher
from rlexp.training.loop import Loop
from rlexp.training.recorder import Recorder
from rlexp.training.remote import RemoteCollector, Whereabouts
from rlexp.training.setup import build_config, config_values, import_user_code, tuned_torch
from rlexp.training.sources import InlineSource, Source
from rlexp.training.starting import start_learner
from rlexp.training.tracker import Tracker
from rlexp.transport.link import Server
from rlexp.transport.network import Interface, choose_interface

log = logging.getLogger(__name__)


def run_learner(run: RunDirectory, config: Config, interrupt: Interrupt, may_return: bool = False) -> Result:
    """Train, or resume, the run in `run`. A failure is a result too.

    `may_return` says that an interrupted learner may be started again, so its collectors should wait for it.
    """
    ranks = Ranks()
    with run.lock("learner"), tuned_torch(config.launcher.learner.cpus_per_task), ExitStack() as stack:
        run.result.unlink(missing_ok=True)
        start = run.process("learner", 0).get("start", -1) + 1
        run.register("learner", ranks.rank, start=start)
        runtime._seed(derive_seed(config.seed, "learner", ranks.rank))
        mirror = WandbMirror(run, _logger(config, ranks), _label(run, config), config_values(config))
        source: Source | None = None
        try:
            learner, counters = start_learner(run, config, ranks)
            tracker = Tracker(counters)
            recorder = Recorder(run, config, learner, tracker, mirror, start)
            stack.callback(recorder.close)
            source = _open_source(run, config, ranks, start, interrupt, stack)
            result = Loop(config, learner, source, tracker, recorder, interrupt).run()
        except Exception as error:
            log.info("The learner failed", exc_info=True)
            result = unfinished_result(run, "failed", describe(error))
        write_result(result)
        if source:
            source.close(final=not (may_return and result.status == "interrupted"))
        _draw(run, config)
        summary = {f"result/{key}": value for key, value in vars(result).items() if key != "run_dir"}
        mirror.finish(summary, failed=result.status == "failed")
    return result


def describe(error: BaseException) -> str:
    """Our own errors explain themselves. For any other, the user needs the traceback."""
    if isinstance(error, ConfigError | RunError):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()


def _logger(config: Config, ranks: Ranks) -> LoggerConfig:
    return config.logger if ranks.rank == 0 else NoLoggerConfig()


def _label(run: RunDirectory, config: Config) -> str:
    return " ".join([str(config.name), *read_json(run.provenance).get("swept", [])])


def _draw(run: RunDirectory, config: Config) -> None:
    from rlexp.run.curve import draw_curve

    try:
        draw_curve(run, f"{_label(run, config)}: {config.algorithm.name} on {config.env.id}")
    except Exception as error:
        log.warning("The learning curve could not be drawn: %s", error)


def listening_interface(config: Config) -> Interface:
    public = config.launcher.name != "local" or config.transport.port is not None
    return choose_interface(config.transport.interface, public)


def _open_source(
    run: RunDirectory, config: Config, ranks: Ranks, start: int, interrupt: Interrupt, stack: ExitStack
) -> Source:
    def seed_for(index: int, replacements: int = 0) -> int:
        return collector_seed(config.seed, index, start, replacements)

    topology = config.topology
    if not topology.remote:
        collectors = [Collector.from_config(config, i, seed_for(i)) for i in ranks.share(topology.collectors)]
        return InlineSource(collectors, enough=lambda steps: bool(interrupt))
    welcome = {"config": config_values(config), "patience_s": topology.patience_s}
    dispatcher = Dispatcher(topology, ranks, welcome, seed_for)
    transport = dataclasses.replace(config.transport, port=config.transport.port and config.transport.port + ranks.rank)
    server = Server(transport, listening_interface(config), run.token(), dispatcher.handle, topology.collectors)
    stack.callback(server.close)
    run.register("learner", ranks.rank, start=start, address=server.address)
    return dispatcher


def run_collector(
    learner: Whereabouts, index: int | None, interrupt: Interrupt, on_join: Callable[[int], None] | None = None
) -> str:
    """Collect until there is no more to do, and return why. Everything but the learner's address comes from it."""
    with ExitStack() as stack:

        def make_collector(welcome: dict[str, Any]) -> Collector:
            import_user_code(welcome["config"]["imports"], None)
            config = build_config(welcome["config"])
            stack.enter_context(tuned_torch(config.launcher.collector.cpus_per_task))
            runtime._seed(welcome["seed"])
            if on_join:
                on_join(welcome["index"])
            return Collector.from_config(config, welcome["index"], welcome["seed"])

        return RemoteCollector(learner, index, make_collector, interrupt).run()
