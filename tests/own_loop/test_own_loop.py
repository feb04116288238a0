import os
import sys

import pytest

import rlexp
from tests.support import ROOT

PROGRAM = """
import gymnasium as gym, torch, rlexp
from tensordict.nn import TensorDictModule

RESOURCES = {"slurm_partition": "p", "timeout_min": 5}

@rlexp.delayed_launcher(num_jobs=2, framework=FRAMEWORK, submitit_collection_conf=RESOURCES)
def main(first):
    print("hello from the job")
    envs = [lambda: gym.make("Pendulum-v1", max_episode_steps=7)] * 4
    policy = torch.nn.Linear(3, 1)
    torch.nn.init.zeros_(policy.weight), torch.nn.init.constant_(policy.bias, first)
    collector, actions = rlexp.DistributedCollector(envs, policy, frames_per_batch=40, total_frames=120), []
    for batch in collector:
        assert batch.shape == (4, 10) and batch["next", "reward"].shape == (4, 10, 1)
        goes_on = ~batch["next", "done"][:, :-1, 0]
        follows = (batch["next", "observation"][:, :-1] == batch["observation"][:, 1:]).all(-1)
        assert torch.equal(follows, goes_on) and not goes_on.all()
        actions.append(batch["action"].unique().tolist())
        policy.bias.data += 0.5
        if len(actions) == 2:
            collector.update_policy_weights_()
    collector.shutdown()

    for other in (None, TensorDictModule(policy, ["observation"], ["action"])):
        with rlexp.DistributedCollector(envs, other, frames_per_batch=40, total_frames=80, sync=False) as collector:
            batches = list(collector)
        assert [batch.shape for batch in batches] == [(2, 20)] * 2
        actions.append(len(batches[0]["action"].unique()))
    return actions

@rlexp.delayed_launcher(num_jobs=1, framework=FRAMEWORK)
def broken():
    raise KeyError("my own mistake")

print("returned", main(0.25))
try:
    broken()
except RuntimeError as error:
    print("raised", error)
"""
NO_SLURM = {"PATH": os.path.dirname(sys.executable)}


@pytest.mark.parametrize("framework", ["rpc", pytest.param("distributed", marks=pytest.mark.slow)])
def test_a_loop_of_the_users_own(shell, framework):
    (shell.cwd / "script.py").write_text(PROGRAM.replace("FRAMEWORK", repr(framework)))
    output = shell.command(sys.executable, "script.py", **NO_SLURM).wait()
    assert "hello from the job" in output and "returned [[0.25], [0.25], [1.25], 40, 1]" in output
    assert "KeyError: 'my own mistake'" in output.partition("raised")[2]
    shell.assert_nothing_left()


@pytest.mark.thorough
def test_the_example_learns(shell):
    """A random policy falls about 90 times."""
    assert int(shell.command(sys.executable, ROOT / "examples/own_loop.py", **NO_SLURM).wait().split()[-1]) < 30


@pytest.mark.parametrize(
    ("arguments", "explanation"),
    [
        ({"backend": "nccl"}, 'backend="gloo"'),
        ({"framework": "ray"}, "distributed, rpc"),
        ({"num_jobs": 0}, "at least 1"),
        ({"tcpport": 70000}, "at most 65535"),
        ({"submitit_main_conf": {"slurm_partitoin": "x"}}, "Did you mean slurm_partition"),
        ({"submitit_collection_conf": {"nodes": 2}}, "raise num_jobs"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(arguments, explanation):
    with pytest.raises(rlexp.ConfigError, match=explanation):
        rlexp.delayed_launcher(**arguments)


def test_a_collector_outside_the_launcher_is_refused():
    with pytest.raises(rlexp.ConfigError, match="delayed_launcher"):
        rlexp.DistributedCollector(print, frames_per_batch=1)
