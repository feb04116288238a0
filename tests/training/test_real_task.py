"""Evaluation on the real task, while training sees a shaped one."""

import json

import pytest

import rlexp
from rlexp.cli.main import main
from rlexp.training.saved_policy import read_policy

PAID = ["env.id=tests.shaping.Paid", "env.num_envs=2", "algorithm.rollout_length=16", "algorithm.minibatch_size=32"]
PAID += ["algorithm.epochs=1", "stop.frames=128", "eval.every_frames=64", "eval.episodes=2"]
BONUS = "env.wrappers=[tests.shaping.Bonus]"


def values(run, key):
    return {row[key] for row in run.metrics if key in row}


def evaluate(capsys, run, *overrides):
    capsys.readouterr()
    assert main(["eval", str(run.path), "--json", *overrides]) == 0
    return json.loads(capsys.readouterr().out)["mean"]


@pytest.mark.parametrize("how", [[], pytest.param(["eval.background=true", "topology=sync"], marks=pytest.mark.slow)])
def test_a_bonus_stays_out_of_evaluation(train, capsys, how):
    run = train(*PAID, BONUS, "eval.wrappers=[]", *how)
    assert values(run, "train/return") == {55}
    assert values(run, "eval/return") == {5} == {run.result["objective"]}
    assert read_policy(run.path / "best.safetensors").about["eval_return"] == 5
    assert "wrapper" not in run.events
    assert evaluate(capsys, run) == 5
    assert evaluate(capsys, run, BONUS, "eval.reward=wrapped") == 55


def test_a_change_of_the_reward_that_is_scored_replaces_the_best_policy(train):
    both = "env.wrappers=[tests.shaping.Halved,tests.shaping.Twice,tests.shaping.Bonus]"
    run = train(*PAID, both, "eval.reward=wrapped")
    assert read_policy(run.path / "best.safetensors").about["eval_return"] == 35
    assert main(["resume", str(run.path), "eval.reward=own", "stop.frames=256"]) == 0
    assert read_policy(run.path / "best.safetensors").about["eval_return"] == 5


@pytest.mark.parametrize(
    ("name", "what"),
    [("Halved", "observations"), ("HalvedInPlace", "observations"), ("Flipped", "actions"), ("Twice", "number of")],
)
def test_a_dropped_wrapper_that_the_policy_needs_is_refused(train, name, what):
    dropping = [*PAID, f"env.wrappers=[tests.shaping.Bonus,tests.shaping.{name}]", "eval.wrappers=[]"]
    result = train(*dropping, status="failed").result
    assert f"The wrapper tests.shaping.{name} changes the {what}" in result["error"] and not result["updates"]
    train(*dropping, "eval.may_differ=true")


def test_a_dropped_wrapper_that_passes_on_a_copy_of_a_dict_action_is_harmless(train):
    env = ["env.id=tests.partial_envs.Strict", "env.kwargs.kind=mixed", "env.action_mask=true", *PAID[1:]]
    assert not train(*env, "env.wrappers=[tests.shaping.Copying]", "eval.wrappers=[]").events.count("Copying")


def test_the_eval_command_refuses_a_dropped_wrapper_too(train, capsys):
    assert main(["eval", str(train(*PAID, "env.wrappers=[tests.shaping.Halved]").path), "eval.wrappers=[]"]) == 1
    assert "tests.shaping.Halved changes the observations" in capsys.readouterr().err


def test_other_spaces_in_evaluation_are_refused(run):
    stacked = "env.wrappers=[{id:gymnasium.wrappers.FrameStackObservation,kwargs:{stack_size:2}}]"
    with pytest.raises(rlexp.ConfigError, match="must repeat those that change observations"):
        rlexp.train([*PAID, stacked, "eval.wrappers=[]", run.arg])
    assert not run.path.exists()


def test_evaluations_arguments_are_laid_over_trainings(train, capsys):
    run = train(*PAID, "env.kwargs.pay={each:1,more:2}", "eval.env_kwargs.pay.more=6")
    assert (values(run, "train/return"), values(run, "eval/return")) == ({15}, {35})
    assert evaluate(capsys, run, "env.kwargs.pay.more=0") == 5


def test_sampled_actions_vary_and_repeat_with_the_seed(train):
    sampled = [*PAID, "env.kwargs.for_one=1", "eval.episodes=20"]
    assert values(train(*sampled), "eval/return_std") == {0}
    first, second = (train(*sampled, "eval.deterministic=false", into=name) for name in "ab")
    assert min(values(first, "eval/return_std")) > 0.5
    assert values(first, "eval/return") == values(second, "eval/return")


def test_each_evaluation_is_filmed_and_a_failure_only_warns(train):
    filmed = train(*PAID, "eval.video=true", "logger=wandb")
    assert sorted(file.stem for file in filmed.path.glob("videos/*")) == ["128", "64", "final"]
    assert list(filmed.path.glob("wandb/*/files/media/videos/eval/*"))
    assert filmed.weights() == train(*PAID, into="plain").weights()
    blind = train(*PAID, "env.id=tests.rough_envs.Aim", "eval.video=true", into="blind")
    assert blind.events.count("eval.video failed") == 1
