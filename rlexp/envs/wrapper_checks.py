"""Finding out what each of the user's wrappers changes, by watching the steps that go into it and come out of it."""

import copy
import dataclasses
import itertools
import logging
import math
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rlexp.config.env_schema import EnvConfig
from rlexp.config.schema import Config
from rlexp.core import watchdog
from rlexp.core.formatting import as_typed
from rlexp.envs import make_envs

log = logging.getLogger(__name__)

COMPARED_STEPS, TRIED_STEPS = 200, 20
REWARD_WINDOW = 500  # steps over which rewards are summed, where an episode lasts longer


def watch_rewards(config: Config) -> EnvConfig:
    """Evaluation's env. It warns if a wrapper that was meant for training changes the returns."""
    if config.eval.wrappers is not None or not config.env.wrappers or config.has_agents:
        return config.eval_env
    return _with_taps(config.eval_env, _RewardCheck(config.env.wrappers))


def watch_dropped(config: Config) -> EnvConfig:
    """Training's env. It warns if a wrapper that evaluation leaves out changes what the policy sees or does."""
    check = _DroppedCheck(config.env.wrappers, config.eval_env.wrappers)
    return _with_taps(config.env, check) if check.dropped and not config.has_agents else config.env


def try_dropped(config: Config) -> None:
    """Give the warnings of `watch_dropped` where nothing trains, from a few random steps."""
    if (env := watch_dropped(config)) is config.env:
        return
    rng = np.random.default_rng(0)
    with make_envs(env, 1, config.first_env_index(None)) as envs:
        with envs.watched(watchdog.FIRST_RESET):
            envs.reset(0)
        with envs.watched(watchdog.STEP):
            for _ in range(TRIED_STEPS):
                envs.step(envs.spaces.decode(envs.spaces.random_actions(envs.inputs, rng)))
                envs.stepped()


def _name(wrapper: Any) -> str:
    return str(wrapper.get("id") if isinstance(wrapper, dict) else wrapper)


def _with_taps(config: EnvConfig, check: "_RewardCheck | _DroppedCheck") -> EnvConfig:
    """Put a tap on the bare env, and one after each wrapper."""
    taps: list[Tap] = []  # of the env that is being made
    wrappers = []
    for level in range(len(config.wrappers) + 1):
        kwargs = {"taps": taps, "level": level, "is_last": level == len(config.wrappers), "check": check}
        wrappers += [{"id": f"{__name__}:add_tap", "kwargs": kwargs}, *config.wrappers[level : level + 1]]
    return dataclasses.replace(config, wrappers=wrappers)


def add_tap(env: Any, taps: list["Tap"], level: int, is_last: bool, check: "_RewardCheck | _DroppedCheck") -> Any:
    """A tap replaces the env's `step` and is no wrapper, so that the user's wrappers get the env that they expect."""
    env.step = tap = Tap(env.step, check)
    taps[level:] = [tap]
    if is_last:
        tap.chain = list(taps)
    return env


class Tap:
    def __init__(self, step: Any, check: "_RewardCheck | _DroppedCheck") -> None:
        self._step, self._check = step, check
        self.chain: list[Tap] = []  # the outermost tap has all of its env's, innermost first
        self.steps, self.reward = 0, 0.0  # since the check last cleared them
        self.is_first = True  # of an episode, whose reset may have stepped the envs inside
        self.action: Any = None
        self.observation: Any = None

    def __call__(self, action: Any) -> Any:
        if self._check.is_over:
            return self._step(action)
        if self._check.needs_values:
            self.action = copy.deepcopy(action)
        reply = self._step(action)
        if self._check.needs_values:
            self.observation = copy.deepcopy(reply[0])
        self.steps, self.reward = self.steps + 1, self.reward + float(np.sum(reply[1]))
        if self.chain:
            self._check.look(self.chain, has_ended=bool(np.any(reply[2]) or np.any(reply[3])))
        return reply


class _RewardCheck:
    """It compares sums, so a wrapper that only repeats actions or delays rewards passes."""

    needs_values = False

    def __init__(self, wrappers: list[Any]) -> None:
        self._wrappers, self.is_over = wrappers, False

    def look(self, taps: list[Tap], has_ended: bool) -> None:
        if not has_ended and taps[-1].steps < REWARD_WINDOW:
            return
        pairs = list(zip(map(_name, self._wrappers), itertools.pairwise(taps), strict=True))
        is_same = {name: math.isclose(a.reward, b.reward, rel_tol=1e-4, abs_tol=1e-4) for name, (a, b) in pairs}
        if changing := [name for name, same in is_same.items() if not same]:
            kept = as_typed([each for each in self._wrappers if _name(each) not in changing])
            log.warning(
                f"The wrapper {' and '.join(changing)} changes the rewards that evaluation reports, so eval/return is "
                f"not the env's own return. To evaluate without it, say 'eval.wrappers={kept}'. To keep it with no "
                "warning, say 'eval.wrappers=${env.wrappers}'.",
                extra={"once": "rewards"},
            )
            self.is_over = True
        for tap in taps:
            tap.steps, tap.reward = 0, 0.0


class _DroppedCheck:
    needs_values = True

    def __init__(self, wrappers: list[Any], kept: list[Any]) -> None:
        names = set(map(_name, kept))
        self.dropped = {i: _name(each) for i, each in enumerate(wrappers) if _name(each) not in names}
        self._looks, self.is_over = 0, False

    def look(self, taps: list[Tap], has_ended: bool) -> None:
        self._looks += 1
        self.is_over = self._looks >= COMPARED_STEPS
        for i, name in self.dropped.items():
            inner, outer = taps[i], taps[i + 1]
            same_actions: Any = data_equivalence if isinstance(inner.action, dict | tuple) else np.array_equal
            changes = {
                "observations": not data_equivalence(inner.observation, outer.observation, exact=True),
                "actions": not same_actions(inner.action, outer.action),
                "number of steps for each action": inner.steps != outer.steps and not taps[-1].is_first,
            }
            if changed := next((what for what, differs in changes.items() if differs), None):
                log.warning(
                    f"The wrapper {name} changes the {changed}, and eval.wrappers leaves it out. So the policy is "
                    "evaluated on other inputs or controls than it was trained on. Unless you mean that, add it there.",
                    extra={"once": f"dropped-{i}"},
                )
                self.is_over = True
        for tap in taps:
            tap.steps, tap.is_first = 0, has_ended
