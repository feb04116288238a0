"""Who is in an env with several agents: teams of agents, each played by one policy."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from rlexp.core.errors import ConfigError, suggest
from rlexp.core.spaces import Spaces

# The keys that a team's observation may gain. Unless the env's own observation is a Dict, it goes under the first.
OWN, AGENT_ID, CENTRAL_STATE = "own_observation", "agent_id", "central_state"


def shown(keys: Collection[str], agents: Sequence[str], agent: str, observation: Any, state: Any = None) -> Any:
    """An agent's observation as its policy takes it. `keys` are those of the policy's observation space."""
    if AGENT_ID not in keys and CENTRAL_STATE not in keys:
        return observation
    seen = {OWN: observation} if OWN in keys else dict(observation)
    if AGENT_ID in keys:
        seen[AGENT_ID] = agents.index(agent)
    if CENTRAL_STATE in keys and state is not None:
        seen[CENTRAL_STATE] = state
    return seen


def keys_of(spaces: Spaces) -> Collection[str]:
    """The keys of a team's observation, without any of the env's own that are named like rlexp's."""
    parts = getattr(spaces.observation, "spaces", ())
    return parts.keys() - spaces.env_keys if isinstance(parts, dict) else ()


@dataclass
class Team:
    agents: list[str]
    spaces: Spaces


class Roster:
    """It stands where an env with one agent has its Spaces."""

    def __init__(self, teams: dict[str, Team]) -> None:
        self.teams = teams
        self.team_of = {agent: name for name, team in teams.items() for agent in team.agents}

    def find(self, name: str | None) -> str:
        """The policy that `name` stands for: an agent's, one of that name, or with None the only one."""
        if name is None and len(self.teams) > 1:
            raise ConfigError(f"There are several policies: {', '.join(self.teams)}. Name one, or an agent, in agent=.")
        if name is not None and name not in self.team_of and name not in self.teams:
            raise ConfigError(f"There is no agent or policy {name}. {suggest(name, [*self.team_of, *self.teams])}")
        return next(iter(self.teams)) if name is None else self.team_of.get(name, name)

    def fits(self, other: "Roster") -> bool:
        return self.teams.keys() == other.teams.keys() and all(
            team.spaces.fits(other.teams[name].spaces) for name, team in self.teams.items()
        )

    def __str__(self) -> str:
        return "; ".join(f"for {name}, {team.spaces}" for name, team in self.teams.items())

    def to_json(self) -> dict[str, Any]:
        return {"teams": [[name, team.agents, team.spaces.to_json()] for name, team in self.teams.items()]}

    @classmethod
    def from_json(cls, data: dict[str, Any], action_scale: float | None = None) -> "Roster":
        teams = {name: Team(agents, Spaces.from_json(spaces)) for name, agents, spaces in data["teams"]}
        for team in teams.values() if action_scale else ():
            team.spaces.fit_actions(action_scale)
        return cls(teams)
