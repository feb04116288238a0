"""Columns, state and published names, as a user's own algorithm meets them."""

import importlib
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import rlexp
from rlexp.algorithms import ALGORITHMS
from rlexp.cli.main import main
from rlexp.collect.collector import Collector, CollectRequest
from rlexp.config.env_schema import EnvConfig
from rlexp.config.schema import Config
from rlexp.core.errors import BadDataError
from rlexp.core.fragment import side_by_side
from rlexp.extend import MLP, PPO, ActorPolicy, Column, Context, Learner
from tests.algorithms.bench import make_learner, small_config
from tests.external.gateways import gateway

OWN = ["imports=[tests.own_algorithms]", "algorithm.hidden=[8]", "env.num_envs=4", "eval.episodes=1"]
WALK = "env.id=tests.own_algorithms.WalkWithColumn"


@pytest.fixture
def own():
    built_in = dict(ALGORITHMS)
    yield importlib.import_module("tests.own_algorithms")
    del sys.modules["tests.own_algorithms"]
    ALGORITHMS.clear()
    ALGORITHMS.update(built_in)


def assert_every_row_was_right(rows):
    rows = [row for row in rows if "wrong" in row]
    assert rows and all(row["wrong"] == 0 for row in rows)
    assert min(rows[-1]["count"], rows[-1]["first_count"], rows[-1]["left"]) > 0  # the columns are not just zeros


@pytest.mark.parametrize("name", ["on_policy_columns", "replay_columns"])
@pytest.mark.parametrize(
    "shape",
    [
        ["transport=rpc"],
        pytest.param(["transport=gloo", "topology=async", "topology.learners=2"], marks=pytest.mark.slow),
        pytest.param(["topology=inline", "compile=true"], marks=pytest.mark.slow),
    ],
    ids=["rpc", "two learners", "compiled"],
)
def test_columns_reach_the_loss_also_after_a_resume(own, train, name, shape):
    run = train(*OWN, WALK, f"algorithm={name}", "stop.frames=1024", "topology=sync", *shape)
    assert_every_row_was_right(before := run.metrics)
    assert main(["resume", str(run.path), "stop.frames=1536", "topology=inline", "topology.learners=1"]) == 0
    assert_every_row_was_right(run.metrics[len(before) :])
    if name == "replay_columns":
        replay = load_file(run.path / f"checkpoints/{run.checkpoints[-1]}/replay-0.safetensors")
        assert len(replay["count"]) == run.result["frames"]
        assert replay["count"].tolist() == replay["observation"][:, 0].tolist()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_state_is_carried_across_fragments_and_reset_with_each_episode(own, mode):
    env = EnvConfig(id="tests.tiny_envs.walks", kwargs={"mode": mode}, num_envs=3)
    collector = Collector.from_config(Config(own.OnPolicyColumns(), env), 0, 0)
    fragments = [collector.collect(CollectRequest(0, length), lambda steps: False) for length in (7, 3, 7)]
    steps = side_by_side(fragments)
    assert torch.equal(steps["count"][steps["valid"]].float(), steps["observation"][steps["valid"]][:, 0])
    assert fragments[1].columns["first_count"].shape == (1, 3)
    assert torch.equal(steps["first_count"][:3], steps["count"][:1].float().expand(3, 9))


@pytest.mark.parametrize("mode", ["remote", "local"])
def test_a_gateway_keeps_a_state_for_each_episode_and_sends_its_columns(own, mode):
    with gateway(
        "imports=[tests.own_algorithms]", "algorithm=on_policy_columns", "algorithm.rollout_length=5"
    ) as bench:
        client = bench.client(mode)
        long, short, judged = client.start_episode(), client.start_episode(), client.start_episode(None, False)
        actions = []
        for episode, step in [(long, 0), (long, 1), (short, 0), (long, 2), (short, 1)]:
            actions.append(client.get_action([episode, judged], {episode: [step, 9], judged: [0, 0]})[judged])
        assert actions == [1, 1, 2, 1, 1]
        with pytest.raises(rlexp.RequestRefused, match="get_action alone"):
            client.log_action(judged, [0, 0], 1)
        for episode in (long, short):
            client.end_episode(episode, [5, 9])
        steps = bench.exchange()
        assert steps["count"].tolist() == steps["observation"][:, 0].tolist() and not steps["first_count"].any()
        assert torch.equal(steps["doubled"], 2 * steps["observation"])


def test_evaluation_and_a_loaded_policy_keep_the_state(own, train, capsys):
    run = train(
        *OWN, "env.id=tests.own_algorithms.ThirdStep", "algorithm=on_policy_columns", "stop.frames=1", "eval.episodes=9"
    )
    assert run.result["eval_return"] == 1
    policy = rlexp.load_policy(run.path)
    for _ in range(2):
        assert [policy.act([0, 0]) for _ in range(4)] == [0, 0, 1, 0]
        policy.reset()
    assert main(["export", str(run.path)]) == 2 and "has a state" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("declared", "given", "message"),
    [
        ([Column("x")], {}, "neither acting nor `prepare`"),
        ([], {"x": np.zeros(2)}, "Add a Column for it"),
        ([Column("x", (2,))], {"x": np.zeros(2)}, r"shape \[2\]. It must have \[2, 2\]"),
    ],
)
def test_a_column_that_is_missing_undeclared_or_misshapen_is_an_error(declared, given, message):
    class Careless(ActorPolicy):
        declared_columns = declared

        def act_with_state(self, inputs, state, exploration):
            return {"action": np.zeros(2, int), **given}, state

    algorithm = PPO()
    algorithm.make_policy = lambda spaces, device: Careless(algorithm, spaces, device)
    collector = Collector.from_config(Config(algorithm, EnvConfig(id="CartPole-v1", num_envs=2)), 0, 0)
    with pytest.raises(BadDataError, match=message):
        collector.collect(CollectRequest(0, 3), lambda steps: False)


@pytest.mark.parametrize("name", ["value", "next_x", "a/b"])
def test_a_column_cannot_take_a_name_that_rlexp_uses(name):
    with pytest.raises(rlexp.ConfigError, match="cannot be called"):
        Column(name)


def test_simulators_cannot_send_an_envs_columns(own):
    with pytest.raises(rlexp.ConfigError, match="declares columns"):
        rlexp.train(["topology=external", "env=external", WALK])


class Bare(Learner):
    def update(self, fragments, progress):
        return {}


def bare_learner(**networks):
    """The policy has one layer, `actor.0`, from 4 inputs to 2 outputs."""
    config = small_config("dqn")
    learner = Bare(PPO(hidden=[]), Context(make_learner(config).spaces))
    for name, (prefix, outputs, published) in networks.items():
        learner.add_network(name, MLP(prefix, 4, [], outputs, "tanh").uniform(learner.generator), published)
    return learner


@pytest.mark.parametrize("published", [True, False])
def test_the_policy_gets_the_parameters_that_have_its_names_wherever_they_are(published):
    learner = bare_learner(first=("critic", 2, False), second=("actor", 2, published), third=("actor", 2, False))
    assert torch.equal(learner.weights()["parameters"], learner.networks["second"].flat)


@pytest.mark.parametrize("network", [("pi", 2, True), ("actor", 3, True), ("actor", 3, False)])
def test_a_learner_that_does_not_match_its_policy_is_an_error(network):
    with pytest.raises(rlexp.ConfigError, match=r"parameter actor\.0\.weight of shape \[4, 2\]"):
        bare_learner(first=network).weights()


def test_a_target_follows_parameters_that_are_not_next_to_each_other():
    learner = bare_learner()
    source = learner.add_network("online", {name: torch.zeros(2) for name in "abc"})
    target = learner.add_target("target", source, only=["c", "a"])
    source.flat.copy_(torch.arange(6))
    target.follow(0.5)
    assert target.flat.tolist() == [2, 2.5, 0, 0.5]
