"""The learner gets an episode's ending as often as any other step, though the reset after it is slow."""

import threading
from contextlib import suppress

import pytest

import rlexp
from tests.rough_envs import PaidAtTheEnd
from tests.support import repeats, rough

COMMON = ["stop.frames=4800", "algorithm.rollout_length=8", "algorithm.hidden=[8]", "compile=false", "logger=none"]
COMMON += ["algorithm.normalize_observations=true", "eval.every_frames=null", "eval.episodes=1"]
SETTINGS = {
    "dqn": ["algorithm.updates_per_frame=0.02"],
    "ppo": ["algorithm.epochs=1", "algorithm.minibatch_size=8"],
    "appo": ["algorithm.epochs=1", "algorithm.minibatch_size=8"],
    "impala": [],
}
TOPOLOGIES = {
    "sync": ["topology.collectors=3", "env.num_envs=1"],
    "async": ["topology.collectors=3", "env.num_envs=1"],
    "decentralized": ["topology.learners=3", "topology.quorum=0.6", "env.num_envs=1"],
    "external": ["env=external", "env.num_envs=3"],
}


def simulate(folder):
    with suppress(rlexp.RunFinished):
        env, client = PaidAtTheEnd(), rlexp.PolicyClient(folder)
        while episode := client.start_episode():
            observation, ends = env.reset()[0], False
            while not ends:
                action = client.get_action(episode, observation)
                observation, reward, ends, _, _ = env.step(action)
                if ends:  # a simulator that loads its next scene before it reports
                    env.reset()
                client.log_returns(episode, reward)
            client.end_episode(episode, observation)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("topology", "name"),
    [("sync", "ppo"), ("async", "dqn"), ("external", "ppo"), *repeats(("async", "impala"), ("decentralized", "appo"))],
)
def test_the_share_of_endings_is_the_envs_own(shell, run, topology, name):
    env = rough("PaidAtTheEnd")[1]
    layout = [f"algorithm={name}", f"topology={topology}", *TOPOLOGIES[topology]]
    command = shell.start(*layout, env, *COMMON, *SETTINGS[name], run.arg)
    simulators = [threading.Thread(target=simulate, args=[run.path], daemon=True) for _ in range(3)]
    for simulator in simulators if topology == "external" else ():
        simulator.start()
    output = command.wait()
    for simulator in filter(threading.Thread.is_alive, simulators):
        simulator.join(20)
    share = run.weights()["normalizer/mean"][0] * PaidAtTheEnd.LENGTH
    print(f"{topology} {name}: {share:.3f} of the env's share")
    assert share == pytest.approx(1, abs=0.05) and "were dropped" not in output
