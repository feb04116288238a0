"""Whole runs that simulators feed."""

import json
import os
import signal
import sys
from contextlib import suppress

import pytest

import rlexp
from tests.support import ROOT, Run, wait_until
from tests.tiny_envs import Doors
from tests.training.test_learning import settings

EXTERNAL = ["topology=external", "env=external", "logger=none"]
CARTPOLE = ["+experiment=cartpole_external", "logger=none", "algorithm.rollout_length=32"]
SIMULATOR = [sys.executable, ROOT / "examples/simulator.py"]
STILL = [0.0] * 4
MORE = ["topology.collectors=2", "env.log_info=[depth]", "callbacks=[tests.tiny_envs.Counting]"]


def play(client, steps, reward=1.0, **options):
    episode = client.start_episode(**options)
    for step in range(steps):
        client.get_action(episode, STILL)
        client.log_returns(episode, reward, {"depth": step, "words": "are left out"})
    client.end_episode(episode, STILL)


def assert_every_frame_is_accounted_for(run):
    for row in run.metrics:
        assert row["gateway/accepted"] == row["frames"] + row["dropped_frames"] + row["gateway/queued"], row
    assert run.metrics[-1]["gateway/queued"] == 0


IN_CI = {("ppo", "local"): [], ("dqn", "remote"): pytest.mark.slow}


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        pytest.param(name, mode, marks=IN_CI.get((name, mode), pytest.mark.thorough))
        for name in ("ppo", "appo", "impala", "sac", "td3", "dqn", "apex")
        for mode in ("remote", "local")
    ],
)
def test_an_algorithm_learns_from_a_simulator(shell, run, name, mode):
    continuous = name in ("sac", "td3")
    borrowed = ["env.id=tests.tiny_envs:Doors-v0", f"env.kwargs.continuous={continuous}", "env.num_envs=16"]
    command = shell.start(*EXTERNAL, *borrowed, *settings(name), run.arg)
    env = Doors(continuous)
    env.reset(seed=0)
    with pytest.raises(rlexp.RunFinished):
        client = rlexp.PolicyClient(run.path, mode, update_interval=0.1)
        while episode := client.start_episode():
            observation, reward, _, truncated, _ = env.step(client.get_action(episode, env.reset()[0]))
            client.log_returns(episode, reward)
            client.end_episode(episode, observation, truncated)
    assert "training return" in command.wait()
    assert (run.result["eval_return"], run.result["objective_source"]) == (None, "recent_training")
    assert env.choice(rlexp.load_policy(run.path).act(Doors.START)) == 0
    assert_every_frame_is_accounted_for(run)


@pytest.mark.slow
def test_evaluation_stop_episodes_curl_resume_and_serve(shell, run):
    command = shell.start(*CARTPOLE, "stop.episodes=3", "eval.episodes=2", *MORE, run.arg)
    client = rlexp.PolicyClient(run.path)
    for reward in (100, 2, 4):
        play(client, 1, reward, training_enabled=False)
    url = wait_until(lambda: run.json("processes/collector-1").get("url"), "the second gateway")
    token = (run.path / "token").read_text()
    assert shell.command("bash", ROOT / "examples/simulator.sh", url, RLEXP_TOKEN=token).wait().count('"actions"') == 10
    play(client, 300)
    play(client, 5)
    output = command.wait()
    assert f"Gateway 1 is at {url}" in output and f"rlexp.PolicyClient({str(run.path)!r})" in output
    assert (run.result["episodes"], run.result["eval_return"], run.result["objective"]) == (3, 3, 3)
    assert (run.metrics[-1]["gateway/accepted"], run.result["frames"]) == (315, 256)
    assert max(row.get("info/depth", 0) for row in run.metrics) in (299, (299 + 4) / 2)
    assert max(row.get("custom/episodes", 0) for row in run.metrics) > 3
    with pytest.raises(rlexp.RunFinished):
        client.start_episode()

    command = shell.start("resume", run.path, "stop.episodes=5")
    wait_until(lambda: not run.result, "the run to be taken up")
    shell.command(*SIMULATOR, url, "--episodes=2", RLEXP_TOKEN=token).wait()
    command.wait()
    assert run.result["episodes"] == 5
    assert_every_frame_is_accounted_for(run)

    command = shell.start("serve", run.path)
    wait_until(lambda: "Serving" in command.output, "the server")
    policy, before = rlexp.load_policy(run.path), run.metrics
    for mode in ("remote", "local"):
        with rlexp.PolicyClient(run.path, mode) as client:
            episode, observations = client.start_episode(), [[0, 0, x / 50, -x / 9] for x in range(-20, 20)]
            assert [client.get_action(episode, each) for each in observations] == list(map(policy.act, observations))
    command.process.terminate()
    command.wait(143)
    assert run.metrics == before
    shell.assert_nothing_left()


@pytest.mark.slow
def test_a_client_outlives_its_gateway_and_its_learner(shell, run):
    command = shell.start(*CARTPOLE, "stop.frames=1e9", "compile=false", "checkpoint.every_frames=128", run.arg)
    client = rlexp.PolicyClient(run.path)
    episode = client.start_episode()
    for role in ("collector", "learner", None):
        frames = run.frames

        def has_learned_more(frames=frames):
            for _ in range(100):
                client.get_action(episode, STILL)
            return run.frames > frames + 600

        wait_until(has_learned_more, "more training")
        if role:
            os.kill(run.pid(role), signal.SIGKILL)
    client.log_returns(episode, 9)
    client.end_episode(episode, STILL, truncated=True)
    wait_until(lambda: run.json("progress")["episodes"] == 1, "the episode")
    shell.run("cancel", run.path)
    command.wait(143)
    with pytest.raises(rlexp.RunFinished):
        client.start_episode()
    assert run.result["restarts"] == 2
    for row in run.metrics:
        assert row["gateway/accepted"] == row["frames"] + row["dropped_frames"] + row["gateway/queued"]
    shell.assert_nothing_left()


@pytest.mark.slow
def test_each_point_of_a_sweep_has_its_own_simulators(shell, run):
    command = shell.start("-m", *CARTPOLE, "stop.eval_return=1", "eval.episodes=3", "seed=0,1", run.arg)
    for point, reward in enumerate((2.0, 7.0)):
        client = rlexp.PolicyClient(run.path / str(point))
        with suppress(rlexp.RunFinished):
            for _ in range(3):
                play(client, 10, reward)
    output = command.wait()
    assert [Run(run.path / point).result["objective"] for point in "01"] == [20, 70]
    assert "70.0 (training)" in output
    with pytest.raises(rlexp.ConfigError, match="holds several runs"):
        rlexp.PolicyClient(run.path)


def test_a_remote_client_imports_no_torch_and_its_wait_is_bounded(shell):
    script = (
        "import rlexp, sys\ntry: rlexp.PolicyClient('nowhere', timeout=0.1)\nexcept ConnectionError as e: print(e)\n"
    )
    output = shell.command(sys.executable, "-c", script + "assert 'torch' not in sys.modules").wait()
    assert "nowhere for 0.1 s" in output


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["topology=external"], "Add env=external env.id=Pendulum-v1"),
        (["env=external"], "Say topology=external"),
        (EXTERNAL, "needs env.observation_space"),
        ([*CARTPOLE, "env.action_space={type:Discret,n:2}"], "Did you mean Discrete"),
        ([*CARTPOLE, "env.action_space={type:Box}"], "needs a shape"),
        ([*CARTPOLE, "env.action_space={type:Discrete,n:0}"], "env.action_space is not a space"),
        ([*CARTPOLE, "topology.learners=2"], "one learner"),
        ([*CARTPOLE, "topology.max_queued_frames=5"], "at least 128"),
        ([*EXTERNAL, "env.id=CartPole-v1", "algorithm=a3c"], "algorithm=impala"),
    ],
)
def test_refusals(overrides, message):
    with pytest.raises(rlexp.ConfigError, match=message):
        rlexp.train(overrides)


@pytest.mark.thorough
def test_64_clients_that_are_killed_at_random(shell):
    summary = json.loads(shell.command(sys.executable, ROOT / "benchmarks/gateway_soak.py").wait(seconds=220))
    dropped = sum(count for key, count in summary.items() if "dropped" in key)
    assert summary["gateway/accepted"] == summary["frames"] + dropped
    assert summary["episodes"] >= 1000 and summary["gateway/dropped_abandoned"] and not summary["clients_left_hanging"]
