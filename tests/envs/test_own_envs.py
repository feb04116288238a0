"""People's own envs: any space, an import path, vector envs, infos and callbacks."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import rlexp
from rlexp.algorithms.ppo.config import PPO
from rlexp.algorithms.replay import Replay
from rlexp.algorithms.returns import n_step_transitions
from rlexp.collect.collector import Collector, CollectRequest
from rlexp.config.env_schema import EnvConfig
from rlexp.config.schema import Config
from rlexp.core.errors import BadDataError
from rlexp.core.observations import Layout
from rlexp.envs import probe_spaces
from tests.support import SMALL
from tests.tiny_envs import Doors, Parts
from tests.training.test_learning import settings

WALK = ["env.id=tests.tiny_envs:Walk", "env.num_envs=2", "eval.episodes=1", "stop.frames=2048"]


def fragments(env, count=4, length=25):
    collector = Collector.from_config(Config(PPO(), env), 0, 0)
    try:
        return [collector.collect(CollectRequest(0, length), lambda steps: False) for _ in range(count)]
    finally:
        collector.close()


@pytest.mark.parametrize("count", [1, 3])
def test_every_way_to_reset_gives_the_same_transitions(count):
    def play(name, **kwargs):
        made = fragments(EnvConfig(id=f"tests.tiny_envs.{name}", kwargs=kwargs, num_envs=count, log_info=["depth"]))
        steps, columns = torch.cat([fragment.transitions() for fragment in made]), []
        assert steps["valid"].any(1).all()
        for column in steps.unbind(1):
            real = column[column["valid"]]
            (step, length), following = real["observation"].T, real["next_observation"]
            assert torch.equal(following, torch.stack([step + 1, length], 1)) and torch.equal(real["reward"], step + 1)
            assert torch.equal(real["truncated"], step == 4)
            assert torch.equal(real["terminated"], (step + 1 == length) & (length < 5))
            columns.append(real["observation"][:50].tolist())
        episodes = [episode for fragment in made for episode in fragment.episodes]
        assert len(episodes) == steps["done"].sum() > 10
        for episode in episodes:
            n = episode.length
            assert episode.total_reward == n * (n + 1) / 2
            assert episode.info == {"depth": n, "depth_mean": (n + 1) / 2, "nested.flag": 1}
        return columns

    assert play("walks", mode="NextStep") == play("walks", mode="SameStep") == play("walks", mode="Disabled")
    assert play("Walk") == play("Walk", lists=True)


def test_final_observations_that_another_process_overwrote_are_refused():
    with pytest.raises(BadDataError, match="reuse a buffer"):
        fragments(EnvConfig(id="tests.tiny_envs.walks", kwargs={"mode": "SameStep", "kind": "Async"}, num_envs=2))


@pytest.mark.parametrize("name", ["ppo", "impala", "dqn"])
def test_the_step_that_resets_a_vector_env_is_not_learned_from(train, name):
    run = train(*settings(name), "env.id=tests.tiny_envs.doors")
    assert Doors().choice(rlexp.load_policy(run.path).act(Doors.START)) == 0
    assert run.result["episodes"] == run.result["frames"]


@pytest.mark.parametrize(
    ("name", "action", "topology"),
    [
        ("ppo", "multi", "sync"),
        ("dqn", "binary", "inline"),
        *(
            pytest.param(*case, marks=pytest.mark.thorough)
            for case in [
                ("sac", "box", "async"),
                ("td3", "box", "inline"),
                ("appo", "whole", "decentralized"),
                ("a3c", "binary", "async"),
                ("impala", "multi", "inline"),
                ("apex", "multi", "decentralized"),
            ]
        ),
    ],
)
def test_nested_observations_with_an_image_and_actions_of_several_parts(train, name, action, topology):
    overrides = [*settings(name), "env.id=tests.tiny_envs:Parts", f"env.kwargs.action={action}", "algorithm.lr=0.002"]
    train(*overrides, f"topology={topology}", "stop.frames=2000")
    run = train(*overrides, f"stop.frames={30_000 if name in ('impala', 'a3c', 'appo') else 6000}")
    env, policy = Parts(action), rlexp.load_policy(run.path)
    assert min(env.step(policy.act(env.reset(seed=seed)[0]))[1] for seed in range(20)) > 0.75
    assert "Resuming" in run.events and "refills" not in run.events


@pytest.mark.parametrize(
    ("shape", "seen"),
    [
        ((9, 8), (1, 9, 8)),
        ((4, 9, 8), (4, 9, 8)),
        ((9, 8, 3), (3, 9, 8)),
        ((2, 9, 8, 3), (6, 9, 8)),
        ((128,), None),
        ((17, 9, 9), (17, 9, 9)),
        ((8, 8, 12), (12, 8, 8)),
    ],
)
def test_what_counts_as_an_image(shape, seen):
    layout = Layout(Box(0, 255, shape, np.uint8))
    assert [part.shape for part in layout.images] == [seen] * bool(seen)
    assert layout.encode(np.zeros(shape)).dtype == (np.uint8 if seen else np.float32)


def test_replay_stores_a_stacked_frame_once_and_gives_it_back_whole():
    stacked = [{"id": "gymnasium.wrappers.FrameStackObservation", "kwargs": {"stack_size": 4}}]
    env = EnvConfig(id="tests.tiny_envs.Noise", wrappers=stacked, num_envs=2, max_episode_steps=20)
    made = [n_step_transitions(each.transition_arrays(), 0.9, 3) for each in fragments(env)]
    spaces = probe_spaces(env)
    replay, restored = Replay(150, spaces), Replay(150, spaces)
    for rows in made:
        replay.add(rows)
    stored = replay.rows()
    restored.add({key: value for key, value in stored.items() if key != "oldest"})
    order = (np.arange(150) + int(stored["oldest"])) % 150
    for each in (replay, restored):
        for key in ("observation", "next_observation"):
            assert np.array_equal(each[order][key], np.concatenate([rows[key] for rows in made])[50:])
        planes = {id(plane) for column in each._columns.values() if column.dtype == object for plane in column.flat}
        assert len(planes) == stored["shared/planes"].nbytes / 64 <= 150 + 2 * (4 + 4)


def test_infos_and_callbacks_add_metrics(train):
    more = ["env.log_info=[depth,dept]", "callbacks=[tests.tiny_envs.Counting]", "algorithm.lr=0.125"]
    run = train(*WALK, *more, "topology=decentralized")
    rows = [row for row in run.metrics if "train/return" in row]
    assert len(rows) == 4
    for row in rows:
        assert row["info/depth"] == pytest.approx(row["train/length"])
        assert row["info/depth_mean"] == pytest.approx((row["train/length"] + 1) / 2)
        assert row["custom/surplus"] == pytest.approx(row["train/return"] - row["train/length"])
        assert row["custom/twice_lr"] == 0.25
    assert run.metrics[-1]["custom/files"] == 4
    assert "names dept, which the env's info has not had so far. Did you mean depth?" in run.events


def test_a_callback_that_raises_fails_the_run_at_a_checkpoint(train):
    run = train(*SMALL, "callbacks=[tests.tiny_envs.Clumsy]", status="failed")
    assert "on_update of the callback tests.tiny_envs.Clumsy" in run.result["error"]
    assert "ZeroDivisionError" in run.result["error"] and run.checkpoints == [512]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env.id=tests.tiny_envs:Wak"], "Did you mean Walk"),
        (["env.id=nowhere.Env"], "folder where the command is typed"),
        (["env.id=collections:OrderedDict"], "no env|could not be made"),
        (["env.id=tests.tiny_envs.doors", "env.max_episode_steps=5"], "its own time limit"),
        (["callbacks=[tests.tiny_envs.Misspelt]"], "Did you mean on_episode_end"),
        (["callbacks=[math]"], "has none of"),
        (["algorithm.encoder=math.sqrt"], "subclass of torch.nn.Module"),
        (["algorithm.encoder=torch.nn.Linear"], "algorithm.encoder_kwargs"),
        (["algorithm=unheard"], "imports="),
    ],
)
def test_refusals(overrides, message):
    with pytest.raises(rlexp.ConfigError, match=message):
        rlexp.train(overrides)


def test_a_gymnasium_env_may_have_an_attribute_possible_agents(train, monkeypatch):
    Path("crowd.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Crowd(CartPoleEnv):\n"
        "    possible_agents = ['driver']\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    assert train("env.id=crowd.Crowd", "env.max_episode_steps=9", "stop.frames=1", "eval.episodes=1").result["frames"]
