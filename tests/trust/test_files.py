"""Experiment files, datasets, full disks and signals."""

import resource
import signal
from pathlib import Path

import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import rlexp
from rlexp.cli.main import main
from rlexp.datasets import open_dataset
from tests.support import SMALL, Run, plain, wait_until
from tests.trust.plain_envs import Fork

CLONE = ["algorithm=bc", "topology=offline", "demos=d.npz"]


def experiment(capsys, text, *arguments):
    Path("conf/experiment").mkdir(parents=True, exist_ok=True)
    Path("conf/experiment/mine.yaml").write_text(text)
    status = main(["--config-dir", "conf", "+experiment=mine", *(arguments or ("--cfg", "job"))])
    return status, " ".join("".join(capsys.readouterr()).split())


def test_a_value_in_a_file_means_what_it_does_on_the_command_line(capsys):
    text = "name: 1.10\nalgorithm.lr: 0.01\nlogger: {group: 2024_01, tags: [007, on]}\nenv: {kwargs: {id: 010}}"
    status, said = experiment(capsys, text)
    assert status == 0
    for value in ("name: '1.10'", "lr: 0.01", "group: '2024_01'", "- '007' - 'on'", "id: '010'"):
        assert value in said
    slurm = "launcher:\n  learner: {account: 0123}\n  collector:\n    additional_parameters:\n      time: 12:00:00"
    status, said = experiment(capsys, slurm, "launcher=slurm", "launcher.dry_run=true")
    assert "--account=0123" in said and "--time=12:00:00" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("launcher:\n  learner:\n    timeout_min: 4:00:00", "timeout_min takes a whole number"),
        ("algorithm: {hidden: [1,024]}", "Write 1024"),
        ("env: {kwargs: {country: NO}}", "text or a truth value"),
    ],
)
def test_what_the_command_line_would_not_take_is_refused_in_a_file(capsys, text, message):
    status, said = experiment(capsys, text)
    assert status == 2 and message in said


def save(actions, observations=None, **more):
    count = len(actions)
    seen = np.random.default_rng(0).uniform(-1, 1, (count, 3)) if observations is None else observations
    endings = {"rewards": np.zeros(count), "terminals": np.ones(count), "timeouts": np.zeros(count)}
    np.savez("d.npz", observations=seen, actions=actions, **endings | more)


@pytest.mark.parametrize(
    ("actions", "space"),
    [([0.0, 1.0], Discrete(2)), ([-1, 0, 1], Discrete(3, start=-1)), ([0.5, 2.0], Box(-2, 2, (1,)))],
)
def test_the_action_space_of_an_npz_file(train, actions, space):
    save(np.array(actions * 20))
    assert rlexp.load_policy(train(*CLONE, "env=none", "stop.updates=1").path).action_space == space


@pytest.mark.parametrize("actions", [[0, 10**9], [-1.0, 1.0]])
def test_actions_that_may_or_may_not_be_choices_need_their_space(train, actions):
    save(np.array(actions * 20))
    with pytest.raises(rlexp.ConfigError, match=r"env\.action_space"):
        train(*CLONE, "env=none", "stop.updates=1")
    train(*CLONE, "env=none", "stop.updates=1", "env.action_space={type:Box,low:-1,high:1e9,shape:[1]}")


@pytest.mark.parametrize("name", ["terminals", "timeouts"])
def test_an_empty_cell_among_the_endings_is_refused(train, name):
    save(np.arange(40) % 2, **{name: np.where(np.arange(40) % 20 == 19, 1, np.nan)})
    with pytest.raises(rlexp.ConfigError, match=f"has nan among its {name}"):
        train(*CLONE, "env=none", "stop.updates=1")


def test_actions_beyond_the_envs_bounds_are_refused(train):
    save(np.linspace(10, 200, 40)[:, None])
    with pytest.raises(rlexp.ConfigError, match="demo_clip=true"):
        train(*CLONE, "env=pendulum", "stop.updates=1")


def test_no_return_runs_on_into_a_shuffled_row():
    from rlexp.algorithms.returns import n_step_transitions

    env, rng, rows = Fork(), np.random.default_rng(0), []
    for _ in range(100):
        seen, is_over = env.reset()[0], False
        while not is_over:
            after, reward, is_over, *_ = env.step(action := int(rng.integers(2)))
            rows.append((action, seen, reward, after, is_over))
            seen = after
    actions, seen, rewards, after, ends = map(np.array, zip(*(rows[i] for i in rng.permutation(200)), strict=True))
    save(actions, seen, rewards=rewards, next_observations=after, terminals=ends)
    [steps] = (dataset := open_dataset("d.npz")).pieces(dataset.spaces())
    found = n_step_transitions(steps, 1.0, 3)
    first = found["observation"][:, 0] == 1
    outcomes = set(zip(*(found[key][first].tolist() for key in ("action", "reward", "discount")), strict=True))
    assert outcomes == {(0, 0, 1), (0, 5, 0), (1, 1, 1), (1, 1, 0)}


def test_a_resume_keeps_the_spaces_that_it_began_with(train):
    seen = np.random.default_rng(0).uniform(-1, 1, (2001, 3))
    save(seen[:-1, :1], seen[:-1])
    run = train(*CLONE, "env=none", "stop.updates=600")
    save(np.vstack([seen[:-1, :1], [[3.0]]]), seen)
    assert main(["resume", str(run.path), "stop.updates=601"]) == 2
    assert main(["resume", str(run.path), "stop.updates=601", "demo_clip=true"]) == 0
    assert rlexp.load_policy(run.path).act([0.5, 0, 0]) == pytest.approx([0.5], abs=0.1)


def test_sac_goes_beyond_the_actions_of_its_clone(train):
    save(np.random.default_rng(0).uniform(0, 2, (500, 1)), np.zeros((500, 1)))
    clone = train(*CLONE, "env=none", "stop.updates=300", into="clone")
    sac = ["algorithm=sac", *plain("Push"), f"init_from={clone.path}", "algorithm.hidden=[64,64]"]
    sac += ["algorithm.activation=tanh", "algorithm.normalize_observations=true", "algorithm.critic_warmup_frames=100"]
    assert train(*sac, "stop.frames=1", into="start").result["eval_return"] == pytest.approx(0.1, abs=0.04)
    sac += ["algorithm.warmup_frames=200", "algorithm.lr=3e-3", "algorithm.batch_size=64"]
    assert train(*sac, "stop.frames=3000").result["eval_return"] > 0.5


def test_a_pool_that_cannot_fit_is_refused(capsys):
    pool = ["+experiment=tictactoe", "algorithm.hidden=[1024,1024]", "agents.pool_size=1000", "stop.frames=2e7"]
    assert main([*pool, "launcher=slurm", "launcher.dry_run=true", "launcher.learner.mem_gb=1"]) == 2
    assert "agents.pool_size" in capsys.readouterr().err


def test_minari_makes_an_env_with_a_plain_wrapper_again(train):
    run = train(*SMALL, "env=gym", "env.id=CartPole-v1", "env.wrappers=[tests.trust.plain_envs.Bonus]", "stop.frames=1")
    assert main(["record", str(run.path), "--episodes=2", "--out=demos"]) == 0
    with minari.MinariDataset("demos/data").recover_environment() as env:
        env.reset()
        assert env.step(0)[1] == 11


@pytest.mark.parametrize("fault", [signal.SIGINT, signal.SIGTERM, "full disk"])
def test_a_recording_that_is_cut_short_says_so_and_leaves_nothing(train, shell, fault):
    run = train(*SMALL, "stop.frames=1")
    command = shell.start("record", run.path, "--out=out/demos", "--episodes=100000")
    wait_until(lambda: list(Path().glob("out/.draft*/data/*.hdf5")), "the first episode")
    if fault == "full disk":
        resource.prlimit(command.process.pid, resource.RLIMIT_FSIZE, (900_000, 900_000))
    else:
        command.process.send_signal(fault)
    said = command.wait(1 if fault == "full disk" else 128 + fault)
    assert said.startswith("rlexp: ") and "Traceback" not in said and list(Path("out").iterdir()) == []


FILLING = """
import os, resource

def on_update(frames, metrics):
    if frames == 512 and not os.getcwd().endswith("member_0") and not os.path.exists("../../room"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, resource.RLIM_INFINITY))
"""


@pytest.mark.slow
def test_a_full_disk_does_not_count_against_a_member(shell):
    Path("disk.py").write_text(FILLING)
    evolve = [
        "ensemble.members=3",
        "ensemble.evolve.every_frames=256",
        "ensemble.evolve.params={algorithm.lr:[1e-6,1e-2]}",
    ]
    arguments = [
        *SMALL,
        *evolve,
        "callbacks=[disk]",
        "topology=inline",
        "logger=none",
        "stop.frames=768",
        "run_dir=all",
    ]
    assert "File too large" in shell.run(*arguments, status=1)
    assert len(Run("all").json("evolution")["lineage"]) == 1 and Run("all/member_2").checkpoints == [256]
    Path("room").touch()
    shell.run("resume", "all")
    assert [entry["frames"] for entry in Run("all").json("evolution")["lineage"]] == [256, 512]


def test_a_full_disk_during_a_take_over_is_one_line(train):
    from rlexp.core.errors import RunError
    from rlexp.launch.ensemble.evolution import _take_over
    from rlexp.run.directory import RunDirectory

    child, parent = (train(*SMALL, f"stop.frames={frames}", into=str(frames)) for frames in (256, 512))
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, before[1]))
    try:
        with pytest.raises(RunError, match="Nothing is lost"):
            _take_over(RunDirectory(child.path), RunDirectory(parent.path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [each.name for each in (child.path / "checkpoints").iterdir()] == ["256"]
