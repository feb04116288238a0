"""From `agents.policies` and an env to its Roster."""

import dataclasses
import fnmatch
import re
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rlexp.config.env_schema import EnvConfig
from rlexp.config.schema import Config
from rlexp.core import watchdog
from rlexp.core.errors import ConfigError, suggest
from rlexp.core.masks import MASK
from rlexp.core.roster import AGENT_ID, CENTRAL_STATE, OWN, Roster, Team
from rlexp.core.spaces import Spaces
from rlexp.datasets import open_dataset
from rlexp.envs import probe_spaces
from rlexp.envs.batched import close_all
from rlexp.envs.factory import with_index
from rlexp.envs.pettingzoo import Game, make_game

RULES = ("by_name", "shared", "separate")


def assign(rule: Any, agents: list[str]) -> dict[str, list[str]]:
    """Each policy's agents. The order follows from the env and the config alone, so every process has the same."""
    if not isinstance(rule, dict) and rule not in RULES:
        raise ConfigError(f"agents.policies cannot be {rule}. {suggest(str(rule), RULES)} Or say {{red:[red_*]}}.")
    teams: dict[str, list[str]] = {}
    for agent in agents:
        teams.setdefault(_by_patterns(rule, agent) if isinstance(rule, dict) else _by_rule(rule, agent), []).append(
            agent
        )
    for name in map(str, rule if isinstance(rule, dict) else ()):
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise ConfigError(f"A policy cannot be called {name!r}. Use letters, digits, _ and -.")
        if name not in teams:
            raise ConfigError(f"agents.policies gives {name} no agent. The env has {_some(agents)}.")
    return teams


def _by_rule(rule: str, agent: str) -> str:
    name = {"by_name": re.sub(r"[\W_]*\d+$", "", agent) or "agent", "shared": "shared", "separate": agent}[rule]
    return re.sub(r"[^\w-]", "_", name)  # it names metrics and files


def _by_patterns(rule: dict[Any, Any], agent: str) -> str:
    lists = {str(name): each if isinstance(each, list) else [each] for name, each in rule.items()}
    found = [
        name for name, each in lists.items() if any(agent == str(x) or fnmatch.fnmatchcase(agent, str(x)) for x in each)
    ]
    if len(found) != 1:
        raise ConfigError(f"agents.policies gives {agent} {' and '.join(found) or 'no policy'}. It must have one.")
    return found[0]


def _some(agents: list[str]) -> str:
    return ", ".join(agents[:8]) + (f" and {len(agents) - 8} more" if agents[8:] else "")


def make_roster(config: Config, game: Game) -> Roster:
    """It resets the game, to see whether there are masks in its infos and how large its state is."""
    agents, teams = config.agents, {}
    sights = game.reset(0)
    state = game.state(game.has_state()) if agents.central_critic else None
    for name, members in assign(agents.policies, game.agents).items():
        observation, action = _shared_spaces(game, name, members)
        added: dict[str, Any] = {AGENT_ID: gym.Discrete(len(members))} if agents.identify else {}
        if state is not None and name not in agents.fixed:
            added[CENTRAL_STATE] = gym.Box(-np.inf, np.inf, state.shape)
        parts = dict(observation) if isinstance(observation, gym.Dict) else {OWN: observation}
        # In a turn-based game only the first mover has been seen, and it speaks for the others.
        infos = [sight.info for sight in sights if sight.agent in members] or [sight.info for sight in sights]
        has_mask = (MASK in parts or any(MASK in info for info in infos)) and not isinstance(action, gym.Box)
        masked = has_mask if config.env.action_mask is None else config.env.action_mask
        spaces = Spaces(gym.Dict([*parts.items(), *added.items()]) if added else observation, action, masked=masked)
        spaces.fit_actions(config.env.action_scale)
        teams[name] = Team(members, spaces)
    _check_roles(config, roster := Roster(teams))
    return roster


def _shared_spaces(game: Game, name: str, members: list[str]) -> tuple[Any, Any]:
    first = game.spaces_of(members[0])
    for agent in members[1:]:
        if (own := game.spaces_of(agent)) != first:
            raise ConfigError(
                f"The policy {name} cannot play both {members[0]}, with {first[0]} and {first[1]}, and {agent}, with "
                f"{own[0]} and {own[1]}. Say agents.policies=separate, or give patterns such as {{red:[red_*]}}."
            )
    return first


def _check_roles(config: Config, roster: Roster) -> None:
    for name in config.agents.fixed.keys() - roster.teams.keys():
        raise ConfigError(f"agents.fixed names {name}, which is no policy. {suggest(str(name), roster.teams)}")
    if config.agents.fixed.keys() == roster.teams.keys():
        raise ConfigError("agents.fixed names every policy, so none would learn. To compare runs, use `rlexp match`.")
    if config.agents.self_play and (len(roster.teams) > 1 or len(roster.team_of) < 2):
        raise ConfigError(
            f"agents.self_play needs one policy for two or more agents, and this has {', '.join(roster.teams)} for "
            f"{_some(list(roster.team_of))}. Say agents.policies=shared."
        )


def probe(config: Config, env: EnvConfig, index: int = 0) -> Any:
    """Make one env, to find its Spaces, or with several agents its Roster."""
    if env.name == "none":
        spaces = open_dataset(str(config.demos)).spaces(masked=bool(env.action_mask))
        spaces.fit_actions(env.action_scale)
        return spaces
    if not config.has_agents:
        return probe_spaces(env, index, needs_goals=bool(config.algorithm.built_in("hindsight")))
    with watchdog.env_calls(watchdog.MAKE):
        game = make_game(with_index(env, index))
    try:
        with watchdog.env_calls(watchdog.FIRST_RESET):
            return make_roster(config, game)
    finally:
        close_all([game.env.close])


def spaces_from_json(config: Config, data: dict[str, Any]) -> Any:
    """What `probe` has given in another process."""
    if config.has_agents:
        return Roster.from_json(data, config.env.action_scale)
    spaces = Spaces.from_json(data)
    spaces.fit_actions(config.env.action_scale)
    return spaces


def team_configs(config: Config, roster: Roster) -> dict[str, Config]:
    """The config of each policy that learns."""
    algorithm = config.algorithm
    if config.agents.central_critic:
        algorithm = dataclasses.replace(algorithm, critic_only=[*algorithm.critic_only, CENTRAL_STATE])
    own = dataclasses.replace(config, algorithm=algorithm)
    return {name: own for name in roster.teams if name not in config.agents.fixed}
