"""The collector: envs and a policy that make fragments, in whichever process it lives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from rlexp import runtime
from rlexp.algorithms.policy import Exploration, Policy, Weights
from rlexp.config.schema import Config
from rlexp.core import watchdog
from rlexp.core.episode import Episode
from rlexp.core.errors import BadDataError
from rlexp.core.fragment import Fragment, allocate_steps
from rlexp.core.seeds import derive_seed
from rlexp.envs import make_envs
from rlexp.envs.batched import BatchedEnv
from rlexp.nn.devices import resolve_device
from rlexp.transport.wire import Message


@dataclass
class CollectRequest:
    """What a learner publishes beside its weights."""

    version: int
    length: int
    warming_up: bool = False
    progress: float = 0.0


class Worker(ABC):
    """What a collector job works with."""

    index: int
    steps = 0  # so far, which tells slow from frozen

    def joined(self, index: int) -> None:
        """A learner has welcomed this job, for the first time or after its restart."""
        self.index = index

    @abstractmethod
    def work(self, request: CollectRequest, weights: Weights, recalled: Callable[[], bool]) -> Message:
        """What the next exchange carries. `weights` is empty if they have not changed."""

    @abstractmethod
    def close(self, finished: bool = False) -> None:
        """`finished` says that the whole run has ended."""


class Collector(Worker):
    def __init__(self, envs: BatchedEnv, policy: Policy, name: str, index: int, collectors: int, seed: int) -> None:
        """`name` is the env's, for messages."""
        self.envs, self.policy, self.index = envs, policy, index
        self._name, self._collectors = name, collectors
        self._rng = np.random.default_rng(derive_seed(seed, "actions"))
        self._returns, self._began = np.zeros(envs.count), np.zeros(envs.count, np.int64)
        self._sequence = 0
        self.has_ended_episode = False
        with watchdog.stepping():
            envs.reset(derive_seed(seed, "envs"))

    @classmethod
    def from_config(cls, config: Config, index: int, seed: int) -> "Collector":
        runtime._seed(seed)  # also inside a learner, so that `inline` gives envs the keys that `sync` would
        envs = make_envs(config.env, config.env.num_envs)
        policy = config.algorithm.make_policy(envs.spaces, resolve_device("collector_device", config.collector_device))
        return cls(envs, policy, config.env.id, index, config.topology.collectors, seed)

    def work(self, request: CollectRequest, weights: Weights, recalled: Callable[[], bool]) -> Message:
        if weights:
            self.policy.load(weights)
        fragment = self.collect(request, lambda steps: recalled())
        return Message({}, fragment.to_tensors() if fragment.length == request.length else {})

    def collect(self, request: CollectRequest, enough: Callable[[int], bool]) -> Fragment:
        """A fragment of `order.length` steps; fewer if `enough(steps so far)`, which is asked after each step."""
        with watchdog.stepping():
            played = self._play(request, enough)
        return self._finish(*played)

    def _play(
        self, request: CollectRequest, enough: Callable[[int], bool]
    ) -> tuple[dict[str, np.ndarray], np.ndarray, list[Episode]]:
        envs, act, decode = self.envs, self.policy.act, self.envs.spaces.decode
        exploration = Exploration(self._rng, request.warming_up, request.progress, self.index, self._collectors)
        arrays = allocate_steps(envs.spaces, request.length, envs.count)
        observation, action, log_prob = arrays["observation"], arrays["action"], arrays["log_prob"]
        reward, terminated, truncated = arrays["reward"], arrays["terminated"], arrays["truncated"]
        arrays["version"][:], arrays["valid"][:] = request.version, True
        finals, episodes = [envs.final_observation[:0]], []
        for t in range(request.length):
            observation[t] = envs.observation
            action[t], log_prob[t] = act(observation[t], exploration)
            envs.step(decode(action[t]))
            reward[t], terminated[t], truncated[t] = envs.reward, envs.terminated, envs.truncated
            self._returns += envs.score
            if envs.valid is not None:
                arrays["valid"][t] = envs.valid
                self._began += ~envs.valid
            self.steps += 1
            watchdog.stepped()
            if (done := envs.terminated | envs.truncated).any():
                finals.append(envs.final_observation[done])
                episodes += self._end_episodes(done if envs.game_over is None else envs.game_over)
            if enough(t + 1):
                break
        return {key: value[: t + 1] for key, value in arrays.items()}, np.concatenate(finals), episodes

    def _end_episodes(self, which: np.ndarray) -> list[Episode]:
        returns, lengths = self._returns[which].tolist(), (self.steps - self._began[which]).tolist()
        infos, self.envs.infos = self.envs.infos or [{} for _ in returns], []
        self._returns[which], self._began[which] = 0, self.steps
        self.has_ended_episode = True
        watchdog.reached(watchdog.ENDED_EPISODE)
        return list(map(Episode, returns, lengths, infos))

    def _finish(self, arrays: dict[str, np.ndarray], finals: np.ndarray, episodes: list[Episode]) -> Fragment:
        envs, floats_of = self.envs, self.envs.spaces.layout.floats_of
        self._require_finite("an observation", *map(floats_of, (arrays["observation"], finals, envs.observation)))
        self._require_finite("a reward", arrays["reward"])
        self._sequence += 1
        fragment = Fragment(
            {key: torch.from_numpy(value) for key, value in arrays.items()},
            last_observation=torch.from_numpy(envs.observation.copy()),
            final_observation=torch.from_numpy(finals),
            stream=torch.arange(envs.count) + self.index * envs.count,
            episodes=episodes,
            collector=self.index,
            sequence=self._sequence,
        )
        self.policy.prepare(fragment)
        return fragment

    def _require_finite(self, what: str, *arrays: np.ndarray) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise BadDataError(f"The env {self._name} gave {what} of NaN or infinity, in collector {self.index}.")

    def close(self, finished: bool = False) -> None:
        self.envs.close()


def collector_seed(seed: int, index: int, start: int, replacements: int) -> int:
    """Differs after each restart, so that no collector plays the same episodes again."""
    return derive_seed(seed, "collector", index, start, replacements)
