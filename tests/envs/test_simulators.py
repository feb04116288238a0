"""Each simulator's extra, for real and on the CPU."""

import re
import sys

import gymnasium as gym
import numpy as np
import pytest
from safetensors.numpy import load_file

import rlexp
from rlexp.config.env_schema import AtariConfig, JaxConfig, WarpConfig
from rlexp.envs import make_envs
from rlexp.envs.atari import make_game
from tests.envs.test_own_envs import fragments
from tests.support import repeats


@pytest.mark.parametrize(
    ("config", "twin"),
    [
        (JaxConfig(max_episode_steps=15), "CartPole-v1"),
        (JaxConfig(id="Pendulum-v1", kwargs={"max_steps_in_episode": 15}), "Pendulum-v1"),
        (JaxConfig(id="phys2d/CartPole-v1", max_episode_steps=15), "phys2d/CartPole-v1"),
        (WarpConfig(max_episode_steps=15), "Pendulum-v1"),
    ],
    ids=["gymnax", "gymnax with parameters", "functional", "warp"],
)
def test_jax_and_warp_envs_step_as_gymnasiums_do_and_follow_the_runtimes_key(config, twin):
    def start(key):
        rlexp.runtime.jax.key = rlexp.runtime.warp.key = key
        envs = make_envs(config, 4)
        envs.reset(0)
        return envs

    ours, theirs, rng = start(1), gym.make(twin).unwrapped, np.random.default_rng(0)
    assert start(1).observation.tolist() == ours.observation.tolist() != start(2).observation.tolist()
    assert len(np.unique(ours.observation[:, 0])) == 4
    ages, endings = np.zeros(4), np.zeros(2)
    for _ in range(60):
        before, ages = ours.observation.astype(float), ages + 1
        actions = (rng.random(4) < 0.7).astype(int) if ours.spaces.discrete else rng.uniform(-2, 2, (4, 1))
        ours.step(actions)
        done = ours.terminated | ours.truncated
        for i, row in enumerate(before):
            theirs.reset()
            theirs.state = row if ours.spaces.discrete else np.array([np.arctan2(row[1], row[0]), row[2]])
            observation, reward, terminated, _, _ = theirs.step(actions[i])
            np.testing.assert_allclose(
                (ours.final_observation if done[i] else ours.observation)[i], observation, atol=1e-3
            )
            assert (ours.terminated[i], ours.truncated[i]) == (terminated, ages[i] == 15)
            assert terminated or ours.reward[i] == pytest.approx(reward, abs=1e-3)
            assert not done[i] or not np.allclose(ours.observation[i], observation, atol=1e-3)
        ages[done], endings = 0, endings + np.array([ours.terminated.sum(), ours.truncated.sum()])
    assert endings[1] and (endings[0] or twin == "Pendulum-v1")


@pytest.mark.slow
def test_atari_learns_from_lives_and_signs_and_logs_whole_games():
    [fragment] = fragments(AtariConfig(id="ALE/SpaceInvaders-v5", num_envs=1), 1, 1200)
    steps, game = fragment.steps, fragment.episodes[0]
    assert steps["observation"].shape == (1200, 1, 4 * 84 * 84) and steps["observation"].numpy().dtype == np.uint8
    rewards = steps["reward"][: game.length]
    assert set(rewards.unique().tolist()) == {0, 1} and game.total_reward >= 5 * rewards.sum()
    assert steps["terminated"][: game.length].sum() == 3 and game.info["lives"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "frames", "least"),
    [
        ("halfcheetah", 40_000, 50),
        ("pendulum_warp", 160_000, -400),
        *repeats(("cartpole_jax", 99_000, 475), ("catch", 60_000, 0)),
    ],
)
def test_an_experiment_trains_with_collector_jobs(train, experiment, frames, least):
    small = [f"stop.frames={frames}", "eval.episodes=5", "eval.max_steps=1000", "topology=sync"]
    result = train(f"+experiment={experiment}", *small).result
    assert result["updates"] and result["eval_return"] >= least


@pytest.mark.slow
def test_lunarlander_learns_not_to_crash(train):
    """Random actions score about -180, of which the crash is -100."""
    run = train("+experiment=lunarlander", "stop.frames=150000", "eval.episodes=1", "topology=sync")
    returns = [row["train/return"] for row in run.metrics if "train/return" in row]
    assert np.mean(returns[:2]) < -140 and np.mean(returns[-8:]) > -80


@pytest.mark.thorough
def test_pong_trains_its_convolutions_on_pixels_from_collector_jobs(train):
    """It is far too short to play better: an untrained paddle loses nearly every point."""
    small = ["stop.frames=2048", "checkpoint.every_frames=1024", "eval.episodes=1", "topology=sync"]
    run = train("+experiment=pong", *small)
    first, second = (load_file(run.path / f"checkpoints/{frames}/policy.safetensors") for frames in (1024, 2048))
    assert (first["parameters/encoder.0.0.weight"] != second["parameters/encoder.0.0.weight"]).mean() > 0.5
    assert run.result["eval_return"] <= -15


@pytest.mark.parametrize(
    ("overrides", "module", "extra"),
    [
        ("env.id=Hopper-v5", "mujoco", "mujoco"),
        ("env.id=LunarLander-v3", "Box2D", "box2d"),
        ("env=atari", "ale_py", "atari"),
        ("env=envpool", "envpool", "envpool"),
        ("env=jax", "jax", "jax"),
        ("env=warp", "warp", "warp"),
    ],
)
def test_a_missing_extra_is_refused_with_its_install_command(shell, overrides, module, extra):
    script = f"import sys; sys.modules['{module}'] = None; from rlexp.cli.main import main; sys.exit(main())"
    output = shell.command(sys.executable, "-c", script, overrides).wait(2)
    assert f"rlexp's {extra} extra" in output and re.search(r"uv pip install --python \S+ '(?!rlexp)\w", output)
    assert "Traceback" not in output


def test_a_game_with_no_noop_starts():
    pytest.importorskip("ale_py")
    with make_game(AtariConfig(id="ALE/Backgammon-v5")) as game:
        assert game.reset(seed=0)[0].shape == (4, 84, 84)
