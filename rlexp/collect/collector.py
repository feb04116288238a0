"""The collector: it steps envs with a policy and makes fragments. It runs in its own job, or in the learner."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rlexp import runtime
from rlexp.algorithms.placement import choose_device
from rlexp.algorithms.policy import Exploration, Policy
from rlexp.algorithms.runner import PolicyRunner
from rlexp.collect.hindsight import Hindsight
from rlexp.collect.native import NativeActor, NativeRollout, can_act_natively, has_steady_noise
from rlexp.config.schema import Config
from rlexp.core.arrays import Arrays, as_tensors
from rlexp.core.columns import LOG_PROB
from rlexp.core.episode import Episode
from rlexp.core.errors import BadDataError
from rlexp.core.fragment import Fragment, allocate_columns
from rlexp.core.seeds import derive_seed
from rlexp.envs import make_envs
from rlexp.envs.batched import BatchedEnv
from rlexp.envs.classic import Classic
from rlexp.envs.goal_trial import try_goal_rules
from rlexp.envs.trial import try_out
from rlexp.envs.wrapper_checks import watch_dropped
from rlexp.nn.devices import uses_row_machine
from rlexp.system import watchdog
from rlexp.transport.wire import Message

EPISODES_TO_SETTLE = 3  # of each env, since a fault in `reset` may spare the first one or two


@dataclass
class CollectRequest:
    """What the learner asks collectors to do next. It is published with the weights."""

    version: int
    length: int
    warming_up: bool = False
    progress: float = 0.0
    attributes: dict[str, Any] = field(default_factory=dict)
    """Of the curriculum, to be set on each env before it resets."""


class Worker(ABC):
    """What a collector job runs: a Collector, or a gateway."""

    index: int
    spaces: Any  # Spaces, or with several agents a Roster

    def holds(self) -> list[str]:
        """The names of weights that it keeps, and need not be sent again."""
        return []

    def joined(self, index: int) -> None:
        """Called when a learner has welcomed this job, which happens again after each restart of the learner."""
        self.index = index

    def start(self, request: CollectRequest) -> None:  # noqa: B027 (most have nothing left to do)
        """Do the slow part of the first request ahead of it."""

    @abstractmethod
    def work(self, request: CollectRequest, weights: Arrays, recalled: Callable[[], bool]) -> Message:
        """Carry out one request, and return the message for the learner. `weights` is empty if unchanged."""

    @abstractmethod
    def close(self, finished: bool = False) -> None:
        """Release everything. `finished` is true if the whole run has ended."""


class EnvWorker(Worker):
    """A worker that steps envs. The learner's process can run it too."""

    policy: Any
    has_settled = False
    """Whether it has worked long enough for a failure to count as a mishap, and not as a fault that keeps coming."""
    _episodes = 0

    def _count_episodes(self, ended: int, envs: int) -> None:
        """Call it with each whole fragment."""
        self._episodes += ended
        if self._episodes >= EPISODES_TO_SETTLE * envs:
            self.has_settled = True
            watchdog.reached(watchdog.SETTLED)

    @abstractmethod
    def collect(self, request: CollectRequest, enough: Callable[[int], bool]) -> Fragment:
        """Collect `request.length` steps, or fewer if `enough(steps so far)` becomes true."""

    def work(self, request: CollectRequest, weights: Arrays, recalled: Callable[[], bool]) -> Message:
        if weights:
            self.policy.load(as_tensors(weights))
        fragment = self.collect(request, lambda steps: recalled())
        return Message({}, fragment.to_arrays() if fragment.length == request.length else {})


class Collector(EnvWorker):
    def __init__(self, envs: BatchedEnv, policy: Policy, name: str, index: int, collectors: int, seed: int) -> None:
        """`name` is the env's name, for error messages."""
        self.envs = envs
        self.spaces = envs.spaces
        self.policy = policy
        self.index = index
        self._name = name
        self._collectors = collectors
        self._runner = PolicyRunner(policy)
        self._rng = np.random.default_rng(derive_seed(seed, "actions"))
        self._returns = np.zeros(envs.count)
        self._began = np.zeros(envs.count, np.int64)
        self._steps = self._sequence = 0
        self._native_actor: NativeActor | None = None
        self._native_rollout: NativeRollout | None = None
        self._hindsight: Hindsight | None = None
        self._infos: list[list[Any]] = []  # of this fragment's steps, for hindsight
        self._seed = seed
        self._has_reset = False

    @classmethod
    def from_config(cls, config: Config, index: int, seed: int) -> "Collector":
        runtime._seed(seed)  # also under `inline`, so that envs get the same keys as under `sync`
        with ExitStack() as on_failure:
            env = replace(watch_dropped(config), schedule={})  # the learner's requests bring the values
            envs = on_failure.enter_context(make_envs(env, env.num_envs, config.first_env_index(index)))
            if config.spaces_come_from_collectors:
                try_out(envs, env, may_make_more=False)
                if config.algorithm.hindsight:
                    try_goal_rules(envs)
            device = choose_device(config, "collector_device", envs.spaces)
            policy = config.algorithm.make_policy(envs.spaces, device)
            collector = cls(envs, policy, config.env.id, index, config.topology.collectors, seed)
            if uses_row_machine(config, device):
                collector.use_row_machine()
            if config.algorithm.hindsight:
                rng = np.random.default_rng(derive_seed(seed, "goals"))
                collector._hindsight = Hindsight(config.algorithm, policy, envs.goal_rules(), rng, env.strict)
            on_failure.pop_all()
        return collector

    def use_row_machine(self) -> None:
        self.policy.use_row_machine()
        if not can_act_natively(self.policy):
            return
        envs: Any = self.envs
        with suppress(Exception):  # then the policy acts step by step, and logs why if that is in torch
            is_built_in = isinstance(envs, Classic) and not envs.holds_actions
            if is_built_in and envs.limit < 2**24 and has_steady_noise(self.policy):  # float32 counts that far
                self._native_rollout = NativeRollout(self.policy, envs)
            else:
                self._native_actor = NativeActor(self._runner, envs.count)

    def start(self, request: CollectRequest) -> None:
        if request.attributes:
            self.envs.set_attributes(request.attributes)
        if not self._has_reset:  # only now, so that the first episodes have the curriculum's values too
            with self.envs.watched(watchdog.FIRST_RESET):
                self.envs.reset(derive_seed(self._seed, "envs"))
            self._has_reset = True

    def collect(self, request: CollectRequest, enough: Callable[[int], bool]) -> Fragment:
        self.start(request)
        if (self._native_actor or self._native_rollout) and not can_act_natively(self.policy):  # its code has changed
            self._native_actor = self._native_rollout = None
        declared = [LOG_PROB, *self.policy.declared_columns]
        columns = allocate_columns(self.envs.spaces, declared, request.length, self.envs.count)
        columns["version"][:] = request.version
        columns["valid"][:] = True
        with self.envs.watched(watchdog.STEP):
            if self._native_rollout:
                fragment = self._play_natively(self._native_rollout, columns)
            else:
                fragment = self._play(request, columns, enough)
        observations = fragment.columns["observation"], fragment.final["observation"], fragment.last["observation"]
        self._require_finite("an observation", *map(self.envs.spaces.layout.floats_of, observations))
        self._require_finite("a reward", fragment.columns["reward"])
        self._runner.complete(fragment)
        self._count_episodes(len(fragment.episodes), self.envs.count)
        if self._hindsight:
            self._hindsight.follow(fragment, self._infos)
            self._infos = []
        return fragment

    def _actor(self, request: CollectRequest, columns: Arrays, recorded: set[str]) -> Callable[[int], np.ndarray]:
        """A function that acts at a step of `columns`, and notes in `recorded` which of them it has filled."""
        exploration = Exploration(self._rng, request.warming_up, request.progress, self.index, self._collectors)
        if self._native_actor and self._native_actor.can_follow(exploration):
            recorded.add("log_prob")
            return self._native_actor.bind(columns, exploration)
        names = list(self.envs.inputs)
        streams = range(self.envs.count)

        def act(t: int) -> np.ndarray:
            outputs = self._runner.act({name: columns[name][t] for name in names}, exploration, streams)
            for name, values in outputs.items():
                columns[name][t] = values
            recorded.update(outputs)
            return self.policy.spaces.decode(columns["action"][t])

        return act

    def _play(self, request: CollectRequest, columns: Arrays, enough: Callable[[int], bool]) -> Fragment:
        envs = self.envs
        recorded: set[str] = set()
        act = self._actor(request, columns, recorded)
        finals = [envs.spaces.blank_inputs(0)]
        episodes = []
        reward, terminated, truncated = (columns[name] for name in ("reward", "terminated", "truncated"))
        began = time.perf_counter()
        env_s = 0.0
        for t in range(request.length):
            for name, values in envs.inputs.items():  # the policy gets these copies, since the envs overwrite theirs
                columns[name][t] = values
            actions = act(t)
            before = time.perf_counter()
            envs.step(actions)
            env_s += time.perf_counter() - before
            reward[t] = envs.reward
            self._returns += envs.score
            if envs.valid is not None:
                columns["valid"][t] = envs.valid
                self._began += ~envs.valid
            if self._hindsight:  # copies, since an env may reuse its dict
                self._infos.append([dict(info or {}) for info in envs.step_infos])
            self._steps += 1
            envs.stepped()
            if self._runner.needs_resets:
                self._runner.reset(envs.at_episode_start())
            if np.count_nonzero(done := envs.terminated | envs.truncated):
                terminated[t] = envs.terminated
                truncated[t] = envs.truncated
                finals.append({name: values[done] for name, values in envs.final_inputs.items()})
                episodes += self._end_episodes(done if envs.game_over is None else envs.game_over)
            if enough(t + 1):
                break
        fragment = self._as_fragment({name: values[: t + 1] for name, values in columns.items()}, recorded, finals)
        fragment.episodes = episodes
        fragment.seconds = np.array([env_s, time.perf_counter() - began - env_s])
        return fragment

    def _play_natively(self, rollout: NativeRollout, columns: Arrays) -> Fragment:
        """It takes a moment, and so is never cut short. All of its time counts as acting."""
        began = time.perf_counter()
        reached = rollout.play(columns, self._rng)
        done = columns["terminated"] | columns["truncated"]
        totals = columns["reward"].cumsum(0, np.float64)
        episodes = []
        for t, env in zip(*(each.tolist() for each in done.nonzero()), strict=True):
            step = self._steps + t + 1
            episodes.append(Episode(float(self._returns[env] + totals[t, env]), step - int(self._began[env]), {}))
            self._returns[env] = -totals[t, env]
            self._began[env] = step
        self._returns += totals[-1]
        self._steps += len(done)
        self.envs.stepped(len(done))
        fragment = self._as_fragment(columns, rollout.COLUMNS, [{"observation": reached[done]}])
        fragment.episodes = episodes
        fragment.seconds = np.array([0, time.perf_counter() - began])
        return fragment

    def _as_fragment(self, columns: Arrays, recorded: Container[str], finals: list[Arrays]) -> Fragment:
        for column in self.policy.declared_columns:
            if column.name not in recorded:
                del columns[column.name]  # it is for `prepare` to fill
            elif not column.per_step:
                columns[column.name] = columns[column.name][0]
        last = {name: values.copy() for name, values in self.envs.inputs.items()}
        final = {name: np.concatenate([each[name] for each in finals]) for name in last}
        self._sequence += 1
        streams = np.arange(self.envs.count) + self.index * self.envs.count
        return Fragment(columns, last, final, streams, collector=self.index, sequence=self._sequence)

    def _end_episodes(self, which: np.ndarray) -> list[Episode]:
        returns = self._returns[which].tolist()
        lengths = (self._steps - self._began[which]).tolist()
        infos = self.envs.infos or [{} for _ in returns]
        self.envs.infos = []
        self._returns[which] = 0
        self._began[which] = self._steps
        return list(map(Episode, returns, lengths, infos))

    def _require_finite(self, what: str, *arrays: np.ndarray) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise BadDataError(f"The env {self._name} gave {what} of NaN or infinity, in collector {self.index}.")

    def close(self, finished: bool = False) -> None:
        self.envs.close()


def collector_seed(seed: int, index: int, start: int, replacements: int) -> int:
    """A collector's seed. It differs after each restart, so that the same episodes are not played again."""
    return derive_seed(seed, "collector", index, start, replacements)
