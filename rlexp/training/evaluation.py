"""Evaluation: how good the policy is, from deterministic actions on envs that training never touches."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch

from rlexp.algorithms.learner import Learner
from rlexp.algorithms.policy import Policy
from rlexp.algorithms.runner import PolicyRunner
from rlexp.config.schema import Config
from rlexp.core import watchdog
from rlexp.core.episode import Episode
from rlexp.core.errors import RunError
from rlexp.core.retrying import FailureStreak, retry
from rlexp.core.seeds import derive_seed
from rlexp.core.signals import Interrupt
from rlexp.envs import make_envs
from rlexp.training.metrics import Counters, Interval

log = logging.getLogger(__name__)

MOST_GYM_ENVS = 10
MAX_RESTARTS = 9  # in one round of episodes, of envs that raise


class Score(NamedTuple):
    value: float | None
    metrics: dict[str, float]
    source: str | None = None  # for a final score, the result's `objective_source`


def return_metrics(name: str, returns: Sequence[float]) -> dict[str, float]:
    return {name: float(np.mean(returns)), f"{name}_std": float(np.std(returns))}


class Evaluator(ABC):
    """What the training loop asks for scores. Every rank makes the same calls, and gets the same answers."""

    can_crash = False  # whether it runs envs in the learner's process

    def __init__(self, config: Config, counters: Counters) -> None:
        self.config, self.counters = config, counters

    @abstractmethod
    def is_due(self) -> bool: ...

    @abstractmethod
    def evaluate(self, final: bool) -> Score | None:
        """Score the current policy. Returns None if a signal has cut the evaluation short."""

    def observe(self, episodes: Sequence[Episode]) -> None:  # noqa: B027
        """Take note of the episodes that the source has reported."""

    def latest_return(self) -> float | None:
        """What `stop.eval_return` is compared with."""
        return self.counters.eval_return

    def close(self) -> None:  # noqa: B027
        """Release the envs."""


class EnvEvaluator(Evaluator):
    """Plays episodes on rank 0, every `eval.every_frames`."""

    can_crash = True

    def __init__(self, config: Config, counters: Counters, learner: Learner, interrupt: Interrupt) -> None:
        super().__init__(config, counters)
        self._learner, self._interrupt = learner, interrupt
        self._interval = Interval(config.eval.every_frames, counters)
        self._policy = config.algorithm.make_policy(learner.spaces, torch.device("cpu"))
        self._envs = EvaluationEnvs(config) if learner.ranks.rank == 0 else None

    def is_due(self) -> bool:
        return self._interval.has_passed()

    def evaluate(self, final: bool) -> Score | None:
        returns = None
        if self._envs:
            self._policy.load(self._learner.weights())
            seed = derive_seed(self.config.seed, "final" if final else "eval", self.counters.frames)
            restarts = self._envs.restarts
            returns = self._envs.returns(self._policy, seed, lambda: bool(self._interrupt))
            self.counters.evaluation_restarts += self._envs.restarts - restarts
        if (returns := self._learner.ranks.gather(returns)[0]) is None:
            return None
        name = "eval/final_return" if final else "eval/return"
        return Score(float(np.mean(returns)), return_metrics(name, returns), "final_evaluation")

    def close(self) -> None:
        if self._envs:
            self._envs.close()


class EvaluationEnvs:
    def __init__(self, config: Config) -> None:
        self._config, self.restarts = config, 0
        episodes = config.eval.episodes
        # No more envs than a collector has, since some simulators allow only one in a process.
        most = min(MOST_GYM_ENVS, config.env.num_envs)
        self._envs = make_envs(config.env, min(episodes, most) if config.env.name in ("gym", "atari") else episodes)

    def returns(self, policy: Policy, seed: int, abandon: Callable[[], bool] = bool) -> list[float] | None:
        """The return of each of `eval.episodes` episodes, or None if `abandon()` became true first."""
        wanted, returns = self._config.eval.episodes, list[float]()
        # One episode from each env at a time. Taking the first to finish instead would favour short episodes.
        while len(returns) < wanted:
            if (more := self._play_round(policy, seed + len(returns), abandon)) is None:
                return None
            returns += more
        return returns[:wanted]

    def _play_round(self, policy: Policy, seed: int, abandon: Callable[[], bool]) -> list[float] | None:
        failures = FailureStreak(MAX_RESTARTS)
        return retry(
            "An env of the evaluation",
            work=lambda: self._play(policy, seed + failures.count * self._config.eval.episodes, abandon),
            allows_restart=lambda: failures.allows_restart(made_progress=False),
            restart=self._replace_envs,
        )

    def _replace_envs(self) -> None:
        with suppress(Exception):
            self._envs.close()
        self._envs = make_envs(self._config.env, self._envs.count)
        self.restarts += 1

    @watchdog.stepping()
    def _play(self, policy: Policy, seed: int, abandon: Callable[[], bool]) -> list[float] | None:
        envs, limit, runner = self._envs, self._config.eval.max_steps, PolicyRunner(policy)
        envs.reset(seed)
        returns, playing = np.zeros(envs.count), np.ones(envs.count, bool)
        for _ in range(limit):
            if abandon():
                return None
            envs.step(envs.spaces.decode(runner.act(envs.inputs, None, range(envs.count))["action"]))
            if runner.initial_state:
                runner.reset(envs.at_episode_start())
            watchdog.stepped()
            returns[playing] += envs.score[playing]
            playing &= ~(envs.terminated | envs.truncated if envs.game_over is None else envs.game_over)
            envs.infos.clear()
            if not playing.any():
                break
        else:
            log.warning("An evaluation episode was cut at eval.max_steps=%d. Set env.max_episode_steps.", limit)
        if not np.isfinite(returns).all():
            raise RunError(f"The env {self._config.env.id} gave a reward of NaN or infinity during evaluation.")
        return returns.tolist()

    def close(self) -> None:
        self._envs.close()
