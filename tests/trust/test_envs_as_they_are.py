"""What an env gives reaches the learner with its meaning, or the run is refused with the key that settles it."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import rlexp
from rlexp.cli.main import main
from rlexp.config.env_schema import EnvConfig
from rlexp.envs import make_envs
from rlexp.extend import DQN, DQNLearner
from tests.support import QUICK, plain
from tests.trust.plain_envs import OFFERS

BRIEF = [*QUICK, "stop.frames=512", "eval.max_steps=100"]
SMALL_DQN = ["algorithm=dqn", "algorithm.hidden=[32]", "algorithm.lr=3e-3", "algorithm.warmup_frames=500"]
HERE = "tests.trust.plain_envs"


def refusal(train, *overrides, **options):
    """It comes from the learner, before anything is learned."""
    run = train(*BRIEF, *overrides, status="failed", **options)
    assert run.result["updates"] == 0 and "Traceback" not in run.result["error"]
    return run.result["error"]


def test_rewards_with_an_offset_stay_apart(train):
    assert train(*plain("Offset"), "stop.frames=20000").result["eval_return"] == 104


def test_a_reward_that_comes_only_at_the_end_is_not_clipped(train):
    assert train(*plain("Invest"), "stop.frames=100000", "eval.every_frames=null").result[
        "eval_return"
    ] == pytest.approx(1.9)


def test_rewards_that_float32_would_make_equal_are_refused(train):
    assert "The reward is 10000000000" in refusal(train, *plain("HugeOffset"))


def test_rare_large_readings_stay_apart(train):
    policy = rlexp.load_policy(train(*SMALL_DQN, *plain("Offers"), "stop.frames=9000").path)
    assert {offer: policy.act(np.float32([offer])) for offer in OFFERS} == OFFERS


@pytest.mark.parametrize("is_bounded", [False, True])
def test_a_number_with_a_large_offset_is_centred_wherever_the_policy_goes(train, is_bounded):
    env = plain("Threshold", start=1.7e9, is_bounded=is_bounded)
    train(*QUICK, *env, "stop.frames=2048", "eval.episodes=50")
    run = train(*QUICK, *env, "stop.frames=6144", "eval.episodes=50")
    assert run.result["eval_return"] > 0.9 and run.warnings == ["Resuming at 2,048 frames."]
    readings = 1.7e9 + np.array([[0.2], [0.7], [1.3], [1.8]])
    assert list(map(rlexp.load_policy(run.path).act, readings)) == [0, 0, 1, 1]
    assert main(["export", str(run.path), "--format=pt2"]) == 0
    assert torch.export.load(run.path / "policy.pt2").module()(torch.tensor(readings)).tolist() == [0, 0, 1, 1]


def test_a_loaded_policy_takes_only_its_spaces_shape(train):
    policy = rlexp.load_policy(train(*BRIEF, *plain("Picture")).path)
    for shape in ((64,), (1, 8, 8), (4, 16)):
        with pytest.raises(ValueError, match="must have"):
            policy.act(np.zeros(shape, np.uint8))


def test_pixels_that_are_not_of_their_space_are_refused(train, capsys):
    wrappers = f"env.wrappers=[{HERE}.Scale]"
    assert "must set its own observation_space" in refusal(train, *plain("Picture"), wrappers)
    assert main(["check-env", f"{HERE}.Picture", wrappers]) == 1


def test_a_wrapper_with_running_statistics_is_refused_and_one_with_noise_is_not(train):
    with pytest.raises(rlexp.ConfigError, match="normalize_observations=true"):
        train(*BRIEF, *plain("Threshold"), "env.wrappers=[gymnasium.wrappers.NormalizeObservation]")
    assert "normalize_observations=true" in refusal(train, *plain("Threshold"), f"env.wrappers=[{HERE}.Centring]")
    for seed in ("null", 0):
        train(*BRIEF, *plain("Threshold"), f"env.wrappers=[{{id:{HERE}.Noisy,kwargs:{{seed:{seed}}}}}]", into=f"{seed}")


def test_wide_bounds_need_a_scale(train):
    with pytest.raises(rlexp.ConfigError, match=r"env.action_scale=1\..*env.action_scale=500\."):
        train(*plain("Aim", bound=500))
    assert train(*QUICK, *plain("Aim", bound=500), "env.action_scale=1", "stop.frames=1e4").result["eval_return"] > -0.2


def test_a_schedule_reaches_an_env_behind_the_adapter(train):
    run = train(*QUICK, *plain("NoOptions"), "env.schedule={level:[[0,1],[1024,9]]}", "stop.frames=2048")
    assert run.result["eval_return"] == run.column("train/return")[-1] == 9


def test_an_old_done_that_may_be_a_time_limit_is_asked_about(train):
    assert (
        "env.max_episode_steps=5"
        in train(*QUICK, *plain("OldClock"), "stop.frames=2048", status="failed").result["error"]
    )
    for settings, ending in (({"max_episode_steps": 5}, (False, True)), ({"done_terminates": True}, (True, False))):
        with make_envs(EnvConfig(id=f"{HERE}.OldClock", **settings), 1) as envs:
            envs.reset(0)
            for _ in range(50):
                envs.step(np.zeros(1, int))
            assert (envs.terminated[0], envs.truncated[0]) == ending


def test_each_env_gets_its_own_copy_of_its_arguments(train):
    run = train(*BRIEF, *plain("Orders"), "env.kwargs.config.size=5")
    assert run.result["eval_return"] == 5 and "size: 5" in (run.path / "config.yaml").read_text()
    assert train(*BRIEF, *plain("Shelf", stock=[10]), into="shelf").result["eval_return"] == 10


def test_a_tuple_stays_a_tuple(capsys):
    overrides = {"env.id": f"{HERE}.Corner", "env.kwargs.goal": (1, 1), "topology": "inline", "logger": "none"}
    assert rlexp.train(overrides | {"stop.frames": 1, "run_dir": "run"}).eval_return == 1
    assert main(["resume", "run", "stop.frames=3000"]) == 0 and "return 1" in capsys.readouterr().out


def test_instances_that_disturb_each_other_are_found(train):
    assert "env.num_envs=1 topology=sync" in refusal(train, *plain("OneWorld"))
    assert main(["check-env", f"{HERE}.OneWorld"]) == 1
    assert train(*BRIEF, *plain("GlobalChance"), into="harmless").warnings == []


def test_a_module_that_parses_the_command_line_is_named(train):
    Path("greedy.py").write_text("import argparse\nargparse.ArgumentParser().parse_args(['env.id=x'])\n")
    with pytest.raises(rlexp.ConfigError, match="greedy, whose import exited with 2"):
        train("env.id=greedy.Env")


def test_a_reward_of_two_numbers_is_refused(train):
    assert "must be one number" in refusal(train, *plain("TwoRewards"))


def test_masks_are_used_unasked_also_when_they_are_stacked(train):
    stack = "env.wrappers=[{id:gymnasium.wrappers.FrameStackObservation,kwargs:{stack_size:2}}]"
    run = train(*BRIEF, *plain("Cards"), stack)
    assert (run.result["eval_return"], run.result["restarts"]) == (5, 0)
    seen = {"action_mask": np.int8([[1, 1, 1, 1, 1], [0, 0, 0, 1, 0]]), "turn": np.zeros((2, 1))}
    assert rlexp.load_policy(run.path).act(seen) == 3


def test_masks_in_info_are_used_in_training_evaluation_and_resume(train, capsys):
    run = train(*BRIEF, "env.id=Taxi-v4" if "Taxi-v4" in gymnasium.registry else "env.id=Taxi-v3", "eval.max_steps=200")
    assert run.result["eval_return"] >= -200  # an illegal pick-up costs 10
    assert main(["resume", str(run.path), "stop.frames=4096"]) == main(["eval", str(run.path)]) == 0
    assert min(run.column("train/return")) > -400
    with pytest.raises(ValueError, match="trained with masks"):
        rlexp.load_policy(run.path).act(0)


@pytest.mark.parametrize("name", ["Walk", "WalkInBatches"])
def test_relabelled_steps_end_where_real_ones_do(train, algorithm, name):
    rows = []

    class Spy(DQNLearner):
        def store(self, fragment):
            rows.append(fragment.attachments)
            return super().store(fragment)

    hindsight = [algorithm(DQN, Spy), "algorithm.hindsight=4", "algorithm.n_step=1", "algorithm.warmup_frames=9999"]
    train(*hindsight, *plain(name), "stop.frames=1024")
    reward, discount = (
        np.concatenate([x[f"hindsight/{key}"] for x in rows[4:] if x]) for key in ("reward", "discount")
    )
    assert reward.any() and ((reward == 1) == (discount == 0)).all()
