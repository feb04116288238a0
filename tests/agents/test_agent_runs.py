"""Whole runs with several agents, and what becomes of their policies."""

import json
import shutil
import signal
import threading
from contextlib import suppress

import numpy as np
import pytest

import rlexp
from rlexp.cli.main import main
from rlexp.collect.dispatcher import Dispatcher
from rlexp.jobs.collector_job import run_collector
from rlexp.launch.in_process import run_in_process
from rlexp.launch.jobs import locate_learner
from rlexp.run.checkpoints import read_state
from rlexp.training.saved_policy import read_policy
from tests.games import Roles, Shifts
from tests.support import Run, wait_until

BRIEF = ["algorithm.hidden=[16]", "algorithm.rollout_length=32", "env.num_envs=4", "stop.frames=512", "eval.episodes=4"]
TIC_TAC_TOE = ["env=pettingzoo", "env.id=pettingzoo.classic.tictactoe_v3", *BRIEF]
SELF_PLAY = [*TIC_TAC_TOE, "agents.self_play=true", "agents.pool_every_frames=256", "agents.pool_size=3"]


def game(name):
    return ["env=pettingzoo", f"env.id=tests.games.{name}", *BRIEF]


def pool(run):
    return sorted(read_state(run.path / f"checkpoints/{run.checkpoints[-1]}")["learner"]["files"])


def printed(capsys, *arguments):
    capsys.readouterr()
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("id", "settings"),
    [
        ("CartPole-v1", ["algorithm.memory=gru"]),
        ("Pendulum-v1", ["algorithm=sac", "algorithm.warmup_frames=300", "algorithm.updates_per_frame=0.1"]),
    ],
)
def test_one_agent_learns_the_same_weights_as_in_the_plain_env(train, id, settings):
    plain = train(f"env.id={id}", *BRIEF, *settings, into="plain")
    wrapped = train(*game("Alone"), f"env.kwargs.id={id}", *settings)
    weights = read_policy(wrapped.path / "policy.safetensors").of("it").parameters
    assert all(x.tolist() == plain.weights()[f"parameters/{name}"] for name, x in weights.items())
    assert wrapped.result["eval_return"] == plain.result["eval_return"]


def test_a_shared_policy_can_be_told_which_agent_it_is(train):
    assert train(*game("Roles"), "algorithm.lr=0.01", into="untold").result["eval_return"] == 0.5
    run = train(*game("Roles"), "algorithm.lr=0.01", "agents.identify=true", "agents.central_critic=true")
    assert run.result["eval_return"] == 1
    policies = [rlexp.load_policy(run.path, agent=f"hand_{i}") for i in (0, 1)]
    assert [policy.act(0) for policy in policies] == [0, 1]
    assert policies[0].observation_space == Roles().observation_space("hand_0")
    with pytest.raises(rlexp.ConfigError, match="Name one in agent="):
        rlexp.load_policy(run.path)


@pytest.mark.slow
def test_two_teams_are_logged_resumed_evaluated_filmed_exported_and_reported(train, capsys):
    dqn = [*game("Shifts"), "algorithm=dqn", "algorithm.warmup_frames=100", "eval.every_frames=256", "eval.video=true"]
    train(*dqn)
    run = train(*dqn, "stop.frames=768")
    row = run.metrics[-2]
    assert [row[f"{kind}/return/{name}"] for kind in ("train", "eval") for name in ("early", "late")] == [92.5, 126] * 2
    assert row["replay_size/early"] > 768 * 7 / 5 - 20 and list(run.path.glob("videos/final.*"))
    outcome = printed(capsys, "eval", run.path, "--video")
    assert outcome["mean"] == outcome["video_return"] == pytest.approx(311 / 3)
    assert main(["export", str(run.path), "--format", "onnx"]) == main(["report", str(run.path)]) == 0
    assert "early: 92.5, late: 126" in capsys.readouterr().out
    assert "training/late" in (run.path / "curves.csv").read_text()
    rows = np.random.default_rng(0).uniform(0, 9, (20, 2)).astype(np.float32)
    for name, agent in (("early", "early_1"), ("late", "late_0")):
        [actions] = (
            pytest.importorskip("onnxruntime")
            .InferenceSession(run.path / f"policy.{name}.onnx")
            .run(None, {"observation": rows})
        )
        assert actions.tolist() == list(map(rlexp.load_policy(run.path, agent).act, rows))
    with pytest.raises(rlexp.ConfigError, match="several policies: early, late"):
        rlexp.load_policy(run.path)


def test_fixed_policies_do_not_learn_and_outlive_their_source(train):
    separate = [*game("Roles"), "algorithm.lr=0.01", "agents.policies=separate"]
    source = train(*separate, "stop.frames=1536", into="source")
    assert train(*separate, f"init_from={source.path}", "stop.frames=1", into="next").metrics[0]["train/return"] > 0.8
    train(*separate, f"agents.fixed.hand_1={source.path}")
    theirs = read_policy(source.path / "policy.safetensors").of("hand_1").parameters
    shutil.rmtree(source.path)
    run = train(*separate, f"agents.fixed.hand_1={source.path}", "stop.frames=768")
    ours = read_policy(run.path / "policy.safetensors").of("hand_1").parameters
    assert all(ours[name].equal(x) for name, x in theirs.items())
    assert not any("hand_1" in key for row in run.metrics for key in row)
    assert rlexp.load_policy(run.path).act(0) == 0


@pytest.mark.slow
def test_self_play_keeps_its_pool_and_counts_outcomes_and_matches_are_in_both_seats(train, capsys):
    before = pool(train(*SELF_PLAY))
    run = train(*SELF_PLAY, "stop.frames=768", "eval.episodes=50")
    assert len(before) == 3 and pool(run)[:2] == before[1:]
    for row, prefix in ((run.metrics[-2], "train/pool_"), (run.metrics[-1], "eval/final_")):
        assert sum(row[f"{prefix}{kind}_rate"] for kind in ("win", "draw", "loss")) == pytest.approx(1)
    assert run.result["eval_return"] == pytest.approx(row["eval/final_win_rate"] - row["eval/final_loss_rate"])
    pairs = printed(capsys, "match", "random", "random", run.path, "--episodes", 300)
    assert [pair["wins"] + pair["draws"] + pair["losses"] for pair in pairs] == [600] * 3
    # Between random players, the first wins 58.5% of games and draws 12.7%.
    assert pairs[0]["score_by_seat"] == pytest.approx([0.648, 0.352], abs=0.07)
    assert pairs[0]["interval"][0] < 0.5 < pairs[0]["interval"][1]


def test_the_pool_is_sent_once(train, monkeypatch):
    sent, handle = [], Dispatcher.handle

    def noting(self, call):
        reply = handle(self, call)
        sent.extend(name for name in reply.arrays if name.startswith("lasting/"))
        return reply

    def with_a_collector(point, interrupt, display):
        """The learner here, and its collector on a thread."""
        locator = locate_learner(point.run, 0)
        locator.is_expected = lambda: True
        thread = threading.Thread(target=run_collector, args=[locator, 0, interrupt, None], daemon=True)
        thread.start()
        result = run_in_process(point, interrupt, display)
        thread.join(20)
        return result

    monkeypatch.setattr(Dispatcher, "handle", noting)
    monkeypatch.setattr("rlexp.launch.run_queue.trains_here", bool)
    monkeypatch.setattr("rlexp.launch.run_queue.run_in_process", with_a_collector)
    train(*SELF_PLAY, "topology=sync", "topology.collectors=1", "transport=gloo", "stop.frames=1024")
    assert len(sent) == len(set(sent)) >= 4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env.id=mpe2.simple_spread_v3"], "Say: env=pettingzoo env.id=mpe2.simple_spread_v3"),
        (["env.id=tests.games.Turns"], "Say: env=pettingzoo"),
        (["env=pettingzoo", "env.id=tests.shaping.Paid"], "say env=gym"),
        ([*game("Shifts"), "agents.policies=shared"], "cannot play both early_0.* and late_0"),
        ([*game("Shifts"), "agents.self_play=true"], "needs one policy"),
        ([*game("Shifts"), "agents.fixed.erly=random"], "Did you mean early"),
        ([*game("Turns"), "agents.fixed.side=random"], "none would learn"),
        ([*game("Turns"), "algorithm=dqn", "agents.central_critic=true"], "has no critic"),
        ([*game("Turns"), "topology=external", "agents.self_play=true"], "the simulator runs the game"),
        (["agents.self_play=true"], "Say env=pettingzoo"),
    ],
)
def test_refusals(run, overrides, message):
    with pytest.raises(rlexp.ConfigError, match=message):
        rlexp.train([*overrides, run.arg])
    assert not run.path.exists()


def simulate(client, env, episodes, training=True):
    for _ in range(episodes):
        episode, (observations, _) = client.start_episode(training_enabled=training), env.reset()
        while env.agents:
            actions = client.get_action(episode, {agent: observations[agent].copy() for agent in env.agents})
            observations, rewards, _, truncated, _ = env.step(actions)
            client.log_returns(episode, rewards)
        client.end_episode(episode, observations, truncated)
    return rewards


@pytest.mark.parametrize("mode", ["remote", pytest.param("local", marks=pytest.mark.slow)])
def test_a_simulator_with_two_teams_teaches_both(shell, run, mode):
    command = shell.start(*game("Shifts"), "topology=external", "algorithm.minibatch_size=64", "logger=none", run.arg)
    with suppress(rlexp.RunFinished), rlexp.PolicyClient(run.path, mode, timeout=90) as client:
        with pytest.raises(rlexp.RequestRefused, match="dict with keys among"):
            client.get_action(client.start_episode(), np.zeros(2))
        simulate(client, Shifts(), 10_000)
    command.wait()
    rows = {key: [row[key] for row in run.metrics if key in row] for key in {key for row in run.metrics for key in row}}
    # The last row may have only a few episodes, so each row counts by its own.
    episodes = np.diff([0, *(row["episodes"] for row in run.metrics if "train/return/early" in row)])
    assert set(rows["train/return/late"]) == {126}
    assert np.average(rows["train/return/early"], weights=episodes) == pytest.approx(92.5, abs=3)
    assert all(
        each["updates"]
        for each in read_state(run.path / f"checkpoints/{run.checkpoints[-1]}")["learner"]["learners"].values()
    )


@pytest.mark.slow
def test_served_policies_know_their_agents(shell, train):
    run = train(*game("Roles"), "algorithm.lr=0.01", "agents.identify=true", "agents.central_critic=true")
    server = shell.start("serve", run.path)
    for mode in ("remote", "local"):
        wait_until(lambda: "Serving" in server.output, "the server")
        with rlexp.PolicyClient(run.path, mode) as client:
            assert client.get_action(client.start_episode(), {"hand_1": 0, "hand_0": 0}) == {"hand_0": 0, "hand_1": 1}
    server.process.send_signal(signal.SIGTERM)
    server.wait(143)


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    [
        [*game("Shifts"), "algorithm=apex", "algorithm.warmup_frames=0", "topology=async", "topology.learners=2"],
        [*game("Shifts"), "env.kwargs.joins=false", "topology=decentralized"],
        [*SELF_PLAY, "env.only_on_collectors=true", "ensemble.members=2"],
    ],
    ids=["two learners", "a policy with no data", "an ensemble with evaluator jobs"],
)
def test_other_topologies_train_and_resume(shell, run, layout):
    shell.run(*layout, "logger=none", run.arg)
    if "ensemble.members=2" in layout:
        assert run.json("ensemble")["summary"]["finished"] == 2
        run = Run(run.path / "member_1")
    run.assert_it_resumes_and_learns(shell, 2 * run.result["frames"])
