"""Several agents: ids, masks, late rewards, endings and scores."""

import numpy as np
import pytest

import rlexp
from rlexp.extend import PPO, PPOLearner
from tests.support import QUICK

HERE = "tests.trust.plain_games"


def game(name, frames=4000):
    return [*QUICK, "env=pettingzoo", f"env.id={HERE}.{name}", f"stop.frames={frames}"]


def test_the_envs_own_agent_id_is_left_alone(train):
    run = train(*game("Roles"), "eval.episodes=40")
    assert run.result["eval_return"] == 1
    assert [rlexp.load_policy(run.path).act({"agent_id": role}) for role in (0, 1)] == [0, 1]
    with pytest.raises(rlexp.ConfigError, match=r"agents\.identify adds the key agent_id"):
        train(*game("Roles"), "agents.identify=true", into="clash")


def test_names_that_differ_only_in_punctuation_get_a_policy_each(train):
    run = train(*game("Road"), "agents.policies=separate")
    assert [rlexp.load_policy(run.path, agent).act([0]) for agent in ("lane<", "lane>")] == [0, 1]


def test_masks_that_begin_after_the_reset_are_used(train):
    assert set(train(*game("Shelves", 1024)).column("train/return")) == {6}


def test_a_reward_after_an_agents_end_goes_to_its_last_step(train):
    assert train(*game("Decoy", 8000)).result["eval_return"] == 10
    impatient = train(*game("Decoy"), "agents.late_reward_frames=1", into="impatient", status="failed")
    assert "Raise agents.late_reward_frames" in impatient.result["error"]


def test_agents_that_leave_a_turn_based_game_are_paid(train):
    assert train(*game("Turns"), "env.kwargs.leaves=true").result["eval_return"] == 1


def test_a_turn_based_time_limit_has_its_central_state(train, algorithm):
    following = []

    class Spy(PPOLearner):
        def update(self, fragments, progress):
            steps = fragments[0].transition_arrays()
            following.append(steps["next_observation"][steps["valid"]])
            return super().update(fragments, progress)

    train(algorithm(PPO, Spy), *game("Turns", 512), "env.kwargs.leaves=false", "agents.central_critic=true")
    assert np.unique(np.concatenate(following)).tolist() == [7]


def test_shaping_is_not_scored(train):
    run = train(*game("Pair"), f"env.wrappers=[{HERE}.Bonus]")
    assert (run.result["eval_return"], run.column("eval/final_wrapped_return")) == (1, [11])


@pytest.mark.parametrize("policies", ["shared", "separate"])
def test_a_zero_sum_game_is_scored_against_random_play(train, policies):
    run = train(*game("Duel"), f"agents.policies={policies}", "eval.episodes=200")
    assert run.result["objective"] == pytest.approx(0.5, abs=0.15)
    assert run.result["eval_basis"] == {"against": "random play"}
    assert train(*game("Duel", 1), "agents.zero_sum=false", into="mean").result["objective"] == 0
