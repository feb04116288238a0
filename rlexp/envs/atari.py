"""Atari's games, preprocessed as in Mnih et al. (2015). Returns are of whole games, and never clipped."""

import dataclasses

import gymnasium
import numpy as np

from rlexp.config.env_schema import AtariConfig
from rlexp.core.errors import ConfigError, suggest
from rlexp.envs.arcade import ArcadeRules
from rlexp.envs.batched import BatchedEnv
from rlexp.envs.factory import make_single_env
from rlexp.envs.gym import Env, GymEnvs
from rlexp.system.importing import require

FRAME_SKIP = 4
WITHOUT_NOOP = ("backgammon", "video_checkers")  # so they cannot start with a random wait


def make_game(config: AtariConfig) -> Env:
    require("atari", "env=atari", "ale_py", "cv2")
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    games = [name for name, spec in gymnasium.registry.items() if str(spec.entry_point).startswith("ale_py")]
    if config.id not in games:
        raise ConfigError(f"There is no game {config.id}. {suggest(f'ALE/{config.id}', games).partition('Choose')[0]}")
    has_noop = gymnasium.spec(config.id).kwargs["game"] not in WITHOUT_NOOP
    preprocessing = {"frame_skip": FRAME_SKIP, "noop_max": 30 if has_noop else 0, "screen_size": config.screen_size}
    standard = [
        {"id": "gymnasium.wrappers.AtariPreprocessing", "kwargs": preprocessing},
        {"id": "gymnasium.wrappers.FrameStackObservation", "kwargs": {"stack_size": config.frame_stack}},
    ]
    if limit := config.max_episode_steps:
        standard.append({"id": "gymnasium.wrappers.TimeLimit", "kwargs": {"max_episode_steps": limit}})
    kwargs = {**config.kwargs, "frameskip": 1}
    wrappers = standard + config.wrappers
    return make_single_env(dataclasses.replace(config, kwargs=kwargs, wrappers=wrappers, max_episode_steps=None))


class AtariEnvs(GymEnvs):
    def __init__(self, config: AtariConfig, games: list[Env]) -> None:
        super().__init__(games, config.log_info)
        self._takes_signs = config.clip_rewards
        self._rules = ArcadeRules(clips_rewards=False, life_ends_episode=config.life_ends_episode)
        self.has_time_limit = True  # the emulator's own

    def apart(self) -> list[BatchedEnv]:
        return []  # each has an emulator of its own

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self._rules.begin()

    def step(self, actions: np.ndarray) -> None:
        super().step(actions)
        lives = [env.unwrapped.ale.lives() for env in self._envs]  # type: ignore[attr-defined]
        self._rules.apply(self, np.array(lives))
        if self._takes_signs:
            np.sign(self.reward, out=self.reward)
