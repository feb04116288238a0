"""Evaluation with several agents. Under self-play, the policy takes each seat in turn against random legal play."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from rlexp.agents.seating import seat_teams, summarize, verdict
from rlexp.agents.table import Outcome, Player, Table
from rlexp.agents.teams import make_roster
from rlexp.algorithms.group import PolicyGroup
from rlexp.algorithms.policy import Exploration
from rlexp.config.schema import Config
from rlexp.core import watchdog
from rlexp.core.errors import RunError
from rlexp.core.roster import Roster
from rlexp.core.seeds import derive_seed
from rlexp.training.evaluation_envs import EvaluationEnvs


class EvaluationTable(Table):
    def __init__(self, config: Config, count: int) -> None:
        super().__init__(config.eval_env, count, config.first_env_index(None))
        self._config = config

    @property
    def spaces(self) -> Roster:
        with watchdog.env_calls(watchdog.FIRST_RESET):
            return make_roster(self._config, self.games[0])

    def seat(self, group: PolicyGroup, seed: int) -> None:
        exploration, sample = (
            Exploration(np.random.default_rng(derive_seed(seed, "actions"))),
            not self._config.eval.deterministic,
        )
        teams, self._is_self_play = group.spaces.teams, group.self_play
        self._learning = {
            name: Player(teams[name].spaces, teams[name].agents, policy, exploration if sample else None)
            for name, policy in group.policies.items()
        }
        seats = seat_teams(group, self._learning, exploration, sample)
        if missing := [agent for agent in self.agents if agent not in seats]:
            # More agents than in training are played by the policy that their names give them.
            seats |= {agent: self._learning[name] for agent, name in self.spaces.team_of.items() if agent in missing}
        first = seats[self.agents[0]]
        random = Player(first.spaces, first.agents, None, exploration)

        def against_random(game: int) -> dict[str, Player]:
            return dict.fromkeys(self.agents, random) | {self.agents[(seed + game) % len(self.agents)]: first}

        with watchdog.env_calls(watchdog.FIRST_RESET):
            self.begin(seed, against_random if group.self_play else lambda game: seats, goes_on=False)

    def score(self, outcome: Outcome) -> tuple[float, dict[str, float]]:
        total, metrics = summarize(outcome, self._learning) or (0.0, {})
        if not math.isfinite(total):
            raise RunError(f"The env {self._config.env.id} gave a reward of NaN or infinity during evaluation.")
        return total, metrics | (verdict(outcome, *self._learning.values()) if self._is_self_play else {})


class AgentsEvaluation(EvaluationEnvs):
    def _make(self, count: int) -> EvaluationTable:
        return EvaluationTable(self._config, count)

    def play(self, *arguments: Any, **options: Any) -> tuple[list[float], int | None] | None:
        self._details: list[dict[str, float]] = []
        return super().play(*arguments, **options)

    def _play(self, policy: Any, seed: int, abandon: Callable[[], bool]) -> list[float] | None:
        table, ended, steps = self._envs, dict[int, Outcome](), 0
        table.seat(policy, seed)
        with watchdog.env_calls(watchdog.STEP):
            while table.outcomes and not self._cuts_at(steps):
                if abandon():
                    return None
                ended |= table.step()
                self._has_ended_episode |= bool(ended)
                steps += 1
        scores = [table.score(outcome) for _, outcome in sorted((ended | table.outcomes).items())]
        self._details += [details for _, details in scores]
        return [total for total, _ in scores]

    def metrics(self) -> dict[str, float]:
        details = self._details[: self._config.eval.episodes]
        keys = dict.fromkeys(key for each in details for key in each)
        return {key: fmean(each[key] for each in details if key in each) for key in keys}

    @staticmethod
    def record(config: Config, policy: Any, seed: int, file: Path, abandon: Callable[[], bool] = bool) -> float:
        from rlexp.training.video import MOST_STEPS, use_no_display, write_film

        use_no_display()
        kwargs = {**(config.eval.env_kwargs or {}), "render_mode": "rgb_array"}
        drawn = dataclasses.replace(config, eval=dataclasses.replace(config.eval, env_kwargs=kwargs))
        with EvaluationTable(drawn, 1) as table:
            table.seat(policy, seed)
            env, outcome = table.games[0].env, table.outcomes[0]

            def pictures() -> Iterator[np.ndarray]:
                while table.outcomes and outcome.frames < MOST_STEPS and not abandon():
                    table.step()
                    watchdog.begin(watchdog.FIRST_RESET)
                    yield np.asarray(env.render())

            with watchdog.env_calls(watchdog.FIRST_RESET):
                write_film(file, env, config.env.id, pictures())
            return table.score(outcome)[0]


def evaluation_class(config: Config) -> type[EvaluationEnvs]:
    return AgentsEvaluation if config.has_agents else EvaluationEnvs
