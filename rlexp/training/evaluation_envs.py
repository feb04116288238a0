"""Playing the episodes of an evaluation, on envs of its own."""

import logging
from collections.abc import Callable

import numpy as np

from rlexp.algorithms.policy import Policy
from rlexp.algorithms.runner import PolicyRunner
from rlexp.config.schema import Config, EvalConfig
from rlexp.core import watchdog
from rlexp.core.errors import RunError
from rlexp.core.retrying import FailureStreak, retry
from rlexp.envs import make_envs

log = logging.getLogger(__name__)

MOST_GYM_ENVS = 10
MAX_RESTARTS = 9  # in one round of episodes, of envs that raise
CONTINUING_HORIZON = 1000


class EvaluationEnvs:
    def __init__(self, config: Config) -> None:
        self._config, self.restarts = config, 0
        episodes = config.eval.episodes
        # No more envs than a collector has, since some simulators allow only one in a process.
        most = min(MOST_GYM_ENVS, config.env.num_envs)
        count = min(episodes, most) if config.env.name in ("gym", "atari") else episodes
        self._envs = make_envs(config.env, count, config.first_env_index(None))
        self._has_ended_episode = False
        self._horizon: int | None = None

    def play(
        self, policy: Policy, seed: int, has_ended_episode: bool, abandon: Callable[[], bool] = bool
    ) -> tuple[list[float], int | None] | None:
        """The returns of `eval.episodes` episodes, and the steps at which any was cut. None if `abandon()` came true.

        `has_ended_episode` says whether training has seen an episode end.
        """
        wanted, returns, self._horizon = self._config.eval.episodes, list[float](), None
        self._has_ended_episode |= has_ended_episode
        # One episode from each env at a time. Taking the first to finish instead would favour short episodes.
        while len(returns) < wanted:
            if (more := self._play_round(policy, seed + len(returns), abandon)) is None:
                return None
            returns += more
        return returns[:wanted], self._horizon

    def _play_round(self, policy: Policy, seed: int, abandon: Callable[[], bool]) -> list[float] | None:
        failures = FailureStreak(MAX_RESTARTS)
        return retry(
            "An env of the evaluation",
            work=lambda: self._play(policy, seed + failures.count * self._config.eval.episodes, abandon),
            allows_restart=lambda: failures.allows_restart(made_progress=False),
            restart=self._replace_envs,
        )

    def _replace_envs(self) -> None:
        self._envs.close()
        self._envs = make_envs(self._config.env, self._envs.count, self._config.first_env_index(None))
        self.restarts += 1

    def _play(self, policy: Policy, seed: int, abandon: Callable[[], bool]) -> list[float] | None:
        envs, runner = self._envs, PolicyRunner(policy)
        with envs.watched(watchdog.FIRST_RESET):
            envs.reset(seed)
        returns, playing, steps = np.zeros(envs.count), np.ones(envs.count, bool), 0
        with envs.watched(watchdog.STEP):
            while playing.any() and not self._cuts_at(steps):
                if abandon():
                    return None
                envs.step(policy.spaces.decode(runner.act(envs.inputs, None, range(envs.count))["action"]))
                envs.stepped()
                if runner.initial_state:
                    runner.reset(envs.at_episode_start())
                returns[playing] += envs.score[playing]
                playing &= ~(envs.terminated | envs.truncated if envs.game_over is None else envs.game_over)
                self._has_ended_episode |= not playing.all()
                envs.infos.clear()
                steps += 1
        if not np.isfinite(returns).all():
            raise RunError(f"The env {self._config.env.id} gave a reward of NaN or infinity during evaluation.")
        return returns.tolist()

    def _cuts_at(self, steps: int) -> bool:
        limit = self._config.eval.max_steps
        never_ends = not (self._envs.has_time_limit or self._has_ended_episode) and limit == EvalConfig.max_steps
        if never_ends and steps == CONTINUING_HORIZON:
            reason = "No episode has ended, in training or in evaluation, so this is taken to be a continuing task"
        elif steps == limit:
            reason = "An evaluation episode has reached eval.max_steps"
        else:
            return False
        fix = "eval.max_steps sets this horizon, and env.max_episode_steps a time limit for training too."
        log.warning(f"{reason}: its return is over the first {steps:,} steps. {fix}", extra={"once": "horizon"})
        self._horizon = steps
        return True

    def close(self) -> None:
        self._envs.close()
