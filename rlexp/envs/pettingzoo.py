"""PettingZoo's two kinds of env behind one interface: some agents act, and then some agents see something."""

import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from rlexp.config.env_schema import EnvConfig
from rlexp.core.errors import BadDataError, ConfigError, suggest
from rlexp.core.importing import require, resolve
from rlexp.core.observations import Layout
from rlexp.envs.attributes import set_attributes, set_last_values
from rlexp.envs.factory import wrap


class Sight(NamedTuple):
    """What one agent learns: it must act now, or its episode has ended. `reward` is the sum since its last sight."""

    agent: str
    observation: Any
    info: Mapping[Any, Any]
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


class Game(ABC):
    def __init__(self, env: Any, limit: int | None) -> None:
        self.attributes: dict[str, Any] = {}  # set before each reset
        self.env, self._limit, self._frames = env, limit, 0
        self._ids = {str(agent): agent for agent in env.possible_agents}
        self.agents = list(self._ids)
        self.is_over = False
        self._layouts: dict[str, Layout] = {}

    def spaces_of(self, agent: str) -> tuple[Any, Any]:
        return self.env.observation_space(self._ids[agent]), self.env.action_space(self._ids[agent])

    def reset(self, seed: int | None = None) -> list[Sight]:
        self._frames, self.is_over = 0, False
        set_attributes(self.env, self.attributes)
        sights = self._reset(seed)
        if self.is_over:
            raise BadDataError(f"The env {self.env} has no agent left after its reset.")
        return self._checked(sights)

    def step(self, actions: Mapping[str, Any]) -> list[Sight]:
        self._frames += 1
        return self._checked(
            self._step({self._ids[agent]: x for agent, x in actions.items()}, self._frames == self._limit)
        )

    def _checked(self, sights: list[Sight]) -> list[Sight]:
        for sight in sights:
            if sight.agent not in self._ids:
                raise BadDataError(f"The env {self.env} has an agent {sight.agent} that is not in its possible_agents.")
        return sights

    def has_state(self) -> bool:
        """Whether `env.state()` works. Call it after a reset."""
        try:
            return self.env.state() is not None
        except (NotImplementedError, AttributeError):
            return False

    def state(self, has_state: bool) -> np.ndarray:
        """The env's own state, or else every agent's observation, with zeros for those that are not there."""
        if has_state:
            return np.array(self.env.state(), np.float32).ravel()
        self._layouts = self._layouts or {agent: _flat_layout(self.spaces_of(agent)[0]) for agent in self.agents}
        seen, layouts = self._observations(), self._layouts.items()
        return np.concatenate(
            [x.encode(seen[agent]) if agent in seen else np.zeros(x.size, np.float32) for agent, x in layouts]
        )

    @abstractmethod
    def _reset(self, seed: int | None) -> list[Sight]: ...

    @abstractmethod
    def _step(self, actions: dict[Any, Any], is_out_of_time: bool) -> list[Sight]: ...

    @abstractmethod
    def _observations(self) -> dict[str, Any]: ...


def _flat_layout(space: Any) -> Layout:
    return Layout(space, images=False)


class ParallelGame(Game):
    def _reset(self, seed: int | None) -> list[Sight]:
        observations, infos = self.env.reset(seed=seed)
        self._latest = {agent: observations[agent] for agent in self.env.agents}
        self.is_over = not self._latest
        return [Sight(str(agent), seen, infos.get(agent) or {}) for agent, seen in self._latest.items()]

    def _step(self, actions: dict[Any, Any], is_out_of_time: bool) -> list[Sight]:
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        present, before, sights = set(self.env.agents), self._latest, []
        self._latest = {}
        for agent in dict.fromkeys([*actions, *self.env.agents]):
            terminated, truncated = bool(terminations.get(agent)), bool(truncations.get(agent))
            terminated |= agent not in present and not truncated  # it has left without a word
            if agent not in actions and (terminated or truncated):
                continue  # some envs go on listing their dead
            if agent not in observations and not terminated:
                raise BadDataError(f"The env {self.env} gave no observation for {agent}, which has not terminated.")
            seen = self._latest[agent] = observations[agent] if agent in observations else before[agent]
            ending = terminated, truncated or is_out_of_time
            sights.append(Sight(str(agent), seen, infos.get(agent) or {}, rewards.get(agent, 0.0), *ending))
        self.is_over = all(sight.terminated or sight.truncated for sight in sights)
        return sights

    def _observations(self) -> dict[str, Any]:
        return {str(agent): seen for agent, seen in self._latest.items()}


class TurnGame(Game):
    def _reset(self, seed: int | None) -> list[Sight]:
        self.env.reset(seed=seed)
        return self._until_a_move()

    def _step(self, actions: dict[Any, Any], is_out_of_time: bool) -> list[Sight]:
        env = self.env
        env.step(*actions.values())
        if not is_out_of_time:
            return self._until_a_move()
        self.is_over, owed = True, env._cumulative_rewards  # what `last` gives, for every agent at once
        endings = {agent: (bool(env.terminations[agent]), True) for agent in env.agents}
        return [Sight(str(x), env.observe(x), env.infos[x], owed[x], *ending) for x, ending in endings.items()]

    def _until_a_move(self) -> list[Sight]:
        """Step past the agents whose episodes have ended, up to one that has a move to make."""
        env, sights = self.env, []
        while env.agents:
            observation, reward, terminated, truncated, info = env.last()
            sights.append(Sight(str(env.agent_selection), observation, info, reward, bool(terminated), bool(truncated)))
            if not (terminated or truncated):
                return sights
            if len(sights) > len(self.agents):
                raise BadDataError(f"The env {env} keeps an agent that has ended. Its step must call _was_dead_step.")
            env.step(None)
        self.is_over = True
        return sights

    def _observations(self) -> dict[str, Any]:
        return {str(agent): self.env.observe(agent) for agent in self.env.agents}


def make_game(config: EnvConfig) -> Game:
    require("pettingzoo", "env=pettingzoo", "pettingzoo")
    try:
        env = _find_factory(config.id)(**config.kwargs)
    except ConfigError:
        raise
    except ModuleNotFoundError as error:
        raise ConfigError(f"The env {config.id} needs the package {error.name}. Install it with pip.") from error
    except Exception as error:
        raise ConfigError(f"The env {config.id} could not be made. {type(error).__name__}: {error}") from error
    if not getattr(env, "possible_agents", None):
        raise ConfigError(f"{config.id} gave {env!r}, which has no possible_agents. For one agent, say env=gym.")
    with ExitStack() as on_failure:
        on_failure.callback(env.close)
        for wrapper in config.wrappers:
            env = wrap(env, wrapper)
        set_last_values(env, config.schedule)
        on_failure.pop_all()
    return (TurnGame if hasattr(env, "last") else ParallelGame)(env, config.max_episode_steps)


def _find_factory(name: str) -> Any:
    """A parallel env is taken where there is one, since all its agents then act in one call."""
    import pettingzoo

    if "/" in name:
        kinds = {kind: getattr(pettingzoo, f"{kind}_registry", {}) for kind in ("parallel", "aec")}
        if not (kind := next((kind for kind, ids in kinds.items() if name in ids), None)):
            raise ConfigError(f"PettingZoo has no env {name}. {suggest(name, kinds['aec']).partition('Choose')[0]}")
        return lambda **kwargs: pettingzoo.make(kind, name, **kwargs)
    if name.startswith("mpe2."):
        require("pettingzoo", name, "mpe2")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it would rather have the id
        found = resolve(name, "env.id")
    if not inspect.ismodule(found):
        return found
    if not (factory := getattr(found, "parallel_env", None) or getattr(found, "env", None)):
        raise ConfigError(f"The module {name} has no parallel_env or env. Name the env's class: env.id={name}.CLASS")
    return factory
