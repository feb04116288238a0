"""Playing the episodes of an evaluation, on envs of its own."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rlexp.algorithms.policy import Exploration, Policy
from rlexp.algorithms.runner import PolicyRunner
from rlexp.config.schema import Config, EvalConfig
from rlexp.core import watchdog
from rlexp.core.episode import SUCCESS
from rlexp.core.errors import EnvHungError, EnvInterruptedError, RunError
from rlexp.core.retrying import FailureStreak, retry
from rlexp.core.seeds import derive_seed
from rlexp.envs import make_envs, require_same_spaces
from rlexp.envs.factory import with_index
from rlexp.envs.wrapper_checks import watch_rewards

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
        count = min(episodes, most) if config.env.name in ("gym", "atari", "pettingzoo") else episodes
        self._env = watch_rewards(config)
        self._envs = self._make(count)
        self._has_ended_episode = self._has_failed_to_film = False
        self._horizon: int | None = None
        self._last_infos: list[dict[str, float]] = []  # of each episode of the last `play`

    def play(
        self, policy: Policy, seed: int, has_ended_episode: bool, abandon: Callable[[], bool] = bool
    ) -> tuple[list[float], int | None] | None:
        """The returns of `eval.episodes` episodes, and the steps at which any was cut. None if `abandon()` came true.

        `has_ended_episode` says whether training has seen an episode end.
        """
        wanted, returns, self._horizon = self._config.eval.episodes, list[float](), None
        self._has_ended_episode |= has_ended_episode
        self._last_infos = []
        if self._config.eval.task():
            require_same_spaces(policy.spaces, self._envs.spaces)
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
        self._envs = self._make(self._envs.count)
        self.restarts += 1

    def _make(self, count: int) -> Any:
        return make_envs(self._env, count, self._config.first_env_index(None))

    def metrics(self) -> dict[str, float]:
        """More figures of the last `play`."""
        infos = self._last_infos[: self._config.eval.episodes]
        return (
            {SUCCESS: float(np.mean([info.get(SUCCESS, 0) for info in infos]))}
            if any(SUCCESS in x for x in infos)
            else {}
        )

    def film(self, policy: Policy, seed: int, stem: Path, abandon: Callable[[], bool] = bool) -> None:
        """Under `eval.video`, film one more episode. After a failure there are no more films."""
        if not self._config.eval.video or self._has_failed_to_film:
            return
        from rlexp.training.video import video_suffix

        config, file = self._config, stem.with_suffix(video_suffix())
        is_exclusive = bool(config.env.index_kwarg) or config.env.num_envs == 1  # there may be no room for another env
        if is_exclusive:
            self._envs.close()
        try:
            file.parent.mkdir(exist_ok=True)
            self.record(config, policy, derive_seed(seed, "video"), file, abandon)
        except (EnvHungError, EnvInterruptedError):
            raise
        except Exception as error:
            self._has_failed_to_film = True
            log.warning(f"eval.video failed, and the run goes on without it: {error}", extra={"once": "video"})
        if is_exclusive:
            self._envs = self._make(self._envs.count)

    @staticmethod
    def record(config: Config, policy: Any, seed: int, file: Path, abandon: Callable[[], bool] = bool) -> float:
        """Film an episode on an env of its own, and return its return."""
        from rlexp.training.video import film

        env = with_index(config.eval_env, config.first_env_index(None))
        return film(policy, env, seed, file, config.eval.deterministic, abandon)

    def _play(self, policy: Policy, seed: int, abandon: Callable[[], bool]) -> list[float] | None:
        envs, runner = self._envs, PolicyRunner(policy)
        rng = np.random.default_rng(derive_seed(seed, "actions"))
        exploration = None if self._config.eval.deterministic else Exploration(rng)
        with envs.watched(watchdog.FIRST_RESET):
            envs.reset(seed)
        returns, playing, steps = np.zeros(envs.count), np.ones(envs.count, bool), 0
        infos: dict[int, dict[str, float]] = {}
        with envs.watched(watchdog.STEP):
            while playing.any() and not self._cuts_at(steps):
                if abandon():
                    return None
                envs.step(policy.spaces.decode(runner.act(envs.inputs, exploration, range(envs.count))["action"]))
                envs.stepped()
                if runner.needs_resets:
                    runner.reset(envs.at_episode_start())
                returns[playing] += envs.score[playing]
                ended = envs.terminated | envs.truncated if envs.game_over is None else envs.game_over
                if envs.infos:  # each env's first episode is the one that counts
                    infos = dict(zip(np.flatnonzero(ended).tolist(), envs.infos, strict=False)) | infos
                playing &= ~ended
                self._has_ended_episode |= not playing.all()
                envs.infos.clear()
                steps += 1
        if not np.isfinite(returns).all():
            raise RunError(f"The env {self._config.env.id} gave a reward of NaN or infinity during evaluation.")
        self._last_infos += [infos.get(i, {}) for i in range(envs.count)]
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
