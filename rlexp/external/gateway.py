"""The gateway: a collector that gets its steps over HTTP, from simulators outside rlexp."""

import logging
import socket
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from rlexp.algorithms.config import OnPolicy
from rlexp.algorithms.policy import Exploration
from rlexp.collect.collector import CollectRequest, Worker
from rlexp.config.schema import Config, ExternalConfig, ExternalEnvConfig
from rlexp.core.arrays import Arrays, as_tensors
from rlexp.core.episode import Episode
from rlexp.core.errors import RunError
from rlexp.core.seeds import derive_seed
from rlexp.envs.external import describe_external
from rlexp.external.episodes import Episodes, Rules
from rlexp.external.handlers import Handlers
from rlexp.external.server import GatewayServer, listen
from rlexp.external.step_queue import RunningReturns, as_fragment
from rlexp.nn.devices import resolve_device
from rlexp.training.saved_policy import read_policy
from rlexp.transport.network import choose_interface
from rlexp.transport.wire import Message

log = logging.getLogger(__name__)

REPORT_S = 0.05  # with no fragment to send, a gateway reports and asks for weights this often
STALE_LAG = 16  # versions for each gateway, beyond which importance ratios correct little


class Gateway(Worker):
    def __init__(
        self, config: Config, index: int, seed: int, token: str, last_port: int, announce: Callable[[str], None]
    ) -> None:
        """`last_port` is tried first, so that a restarted gateway keeps its URL. `announce` is called with the URL."""
        topology = config.topology
        assert isinstance(topology, ExternalConfig) and isinstance(config.env, ExternalEnvConfig)
        spaces, time_limit = describe_external(config.env)
        self.spaces = spaces
        device = resolve_device("collector_device", config.collector_device)
        policy = config.algorithm.make_policy(spaces, device)
        rng = np.random.default_rng(derive_seed(seed, "actions"))
        on_policy = isinstance(config.algorithm, OnPolicy)
        limits = time_limit, topology.episode_timeout_s, topology.max_open_episodes
        rules = Rules(config.algorithm.name, True, on_policy, *limits, config.env.log_info)
        self._episodes = Episodes(policy, Exploration(rng, collector=index, collectors=topology.collectors), rules)
        fragment_frames = config.env.num_envs * config.algorithm.rollout_length
        self._handlers = Handlers(self._episodes, config.algorithm, topology, fragment_frames)
        self._max_lag, self._stale_lag = topology.max_lag, STALE_LAG * topology.collectors
        self._listener = _listen(config, topology, index, last_port)
        self._token, self._announce = token, announce
        self._server: GatewayServer | None = None
        self._returns, self._has_warned = RunningReturns(config.algorithm.gamma), False

    def joined(self, index: int) -> None:
        """Count the frames that are held here as newly accepted, since a restarted learner does not know of them."""
        self.index = index
        with self._handlers.lock:
            self._episodes.queue.counts = Counter(accepted=self._episodes.held())

    def work(self, request: CollectRequest, weights: Arrays, recalled: Callable[[], bool]) -> Message:
        handlers, episodes, queue = self._handlers, self._episodes, self._episodes.queue
        with handlers.lock:
            if weights:
                episodes.policy.load(as_tensors(weights))
            episodes.version = request.version
            episodes.exploration.warming_up, episodes.exploration.progress = request.warming_up, request.progress
            handlers.finished |= not request.length
        if not self._server:
            self._server = GatewayServer(handlers, self._token, self._listener)
            self._announce(self._server.url)
        with handlers.lock:
            handlers.lock.wait_for(lambda: len(queue.steps) >= handlers.fragment_frames or handlers.finished, REPORT_S)
            if episodes.rules.on_policy and self._max_lag and len(queue.steps) >= handlers.fragment_frames:
                queue.drop_stale(request.version, self._max_lag)
            ready = len(queue.steps) >= handlers.fragment_frames and not handlers.finished
            steps = queue.take(handlers.fragment_frames) if ready else []
            report = {"counts": queue.counts, "endings": list(map(vars, queue.endings)), "last": handlers.finished}
            report |= {"held": episodes.held(), "open": len(episodes.open)}
            self._look_for_overlong(queue.endings)
            report["active"], handlers.active, queue.counts = handlers.active, False, Counter()
            queue.endings.clear()
        self._server.wake()
        if not steps:
            return Message({"report": report})
        steps.sort(key=lambda step: (step.episode, step.place))
        fragment = as_fragment(steps, episodes.policy.spaces, episodes.recorded, self.index)
        if episodes.rules.on_policy:
            fragment.attachments["discounted_return"] = self._returns.follow(steps)
            if np.median(fragment.columns["version"]) < request.version - self._stale_lag:
                log.warning(
                    "Most of a batch came from weights over %d versions old. Lower the clients' update_interval, or "
                    "raise env.num_envs to the number of open episodes. topology.max_lag would drop such steps.",
                    self._stale_lag,
                    extra={"once": "stale"},
                )
        episodes.runner.complete(fragment)
        return Message({"report": report}, fragment.to_arrays())

    def _look_for_overlong(self, endings: Iterable[Episode]) -> None:
        limit = self._episodes.rules.max_episode_steps
        if limit and not self._has_warned and any(episode.length > limit for episode in endings):
            self._has_warned = True
            log.warning(
                "An episode ran past the time limit of %d steps, so its end counts as truncated even if it was a "
                "termination. Set env.max_episode_steps to the simulator's own limit.",
                limit,
            )

    def close(self, finished: bool = False) -> None:
        if self._server:
            self._server.close(finished or self._handlers.finished)
        self._listener.close()


def serve_policy(path: Path, topology: ExternalConfig, token: str, listener: socket.socket) -> GatewayServer:
    """Serve a trained policy with no learner. Actions are deterministic, and `topology` gives the limits."""
    file = read_policy(path)
    algorithm = file.algorithm()
    limits = None, topology.episode_timeout_s, topology.max_open_episodes
    rules = Rules(algorithm.name, False, isinstance(algorithm, OnPolicy), *limits, [])
    episodes = Episodes(file.policy(), Exploration(np.random.default_rng()), rules)
    return GatewayServer(Handlers(episodes, algorithm, topology), token, listener)


def _listen(config: Config, topology: ExternalConfig, index: int, last_port: int) -> socket.socket:
    host = topology.host or choose_interface(None, public=config.launcher.name != "local").ip
    if topology.port:
        return listen(host, topology.port + index)
    try:
        return listen(host, last_port)
    except RunError:
        return listen(host, 0)
