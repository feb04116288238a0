"""Evaluation: deterministic actions, on envs that training never touches."""

import logging
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from rlexp.algorithms.policy import Policy
from rlexp.config.schema import Config
from rlexp.core import watchdog
from rlexp.core.errors import ConfigError, RunError, in_brief
from rlexp.envs import make_envs

log = logging.getLogger(__name__)

MOST_GYM_ENVS = 10
TRIES = 10  # of a round of episodes, on envs that raise


class Evaluator:
    def __init__(self, config: Config) -> None:
        self._config = config
        episodes = config.eval.episodes
        # No more than a collector has, for simulators of which a process can hold only one.
        most = min(MOST_GYM_ENVS, config.env.num_envs)
        self._envs = make_envs(config.env, min(episodes, most) if config.env.name in ("gym", "atari") else episodes)
        self.restarts = 0

    def returns(self, policy: Policy, seed: int, abandon: Callable[[], bool] = bool) -> np.ndarray | None:
        """The return of each of `eval.episodes` episodes; None if `abandon()` came true first."""
        wanted, count = self._config.eval.episodes, self._envs.count
        rounds = []
        # One episode from each env at a time. Taking the first to finish instead would favour short episodes.
        for first in range(0, wanted, count):
            if (returns := self._play_round(policy, seed + first, abandon)) is None:
                return None
            rounds.append(returns)
        return np.concatenate(rounds)[:wanted]

    def _play_round(self, policy: Policy, seed: int, abandon: Callable[[], bool]) -> np.ndarray | None:
        for attempt in range(TRIES - 1):
            try:
                return self._play(policy, seed + attempt * self._config.eval.episodes, abandon)
            except (ConfigError, RunError):
                raise
            except Exception as error:
                log.info("An evaluation failed", exc_info=True)
                log.warning("An env failed in an evaluation (%s), and is being replaced.", in_brief(error))
            with suppress(Exception):
                self._envs.close()
            self._envs = make_envs(self._config.env, self._envs.count)
            self.restarts += 1
        return self._play(policy, seed + (TRIES - 1) * self._config.eval.episodes, abandon)

    @watchdog.stepping()
    def _play(self, policy: Policy, seed: int, abandon: Callable[[], bool]) -> np.ndarray | None:
        envs, limit = self._envs, self._config.eval.max_steps
        envs.reset(seed)
        returns, playing = np.zeros(envs.count), np.ones(envs.count, bool)
        for _ in range(limit):
            if abandon():
                return None
            envs.step(envs.spaces.decode(policy.act(envs.observation, None)[0]))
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
        return returns

    def close(self) -> None:
        self._envs.close()
