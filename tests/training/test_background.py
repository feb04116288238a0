"""Heavy simulators: evaluation in a job of its own, an index for each env, and no env in the learner."""

import os
import signal

import pytest

import rlexp
from tests.envs.test_rough_envs import LEARNED, QUICK
from tests.rough_envs import notes
from tests.support import Run, rough, wait_until

COMMON = [*QUICK, "logger=none", "eval.every_frames=2048", "eval.episodes=4"]


def test_only_collectors_and_the_evaluator_make_the_env_each_with_its_own_index(shell, run, tmp_path):
    env = [*rough("Heavy", folder=tmp_path), "env.num_envs=2", "env.index_kwarg=worker", "env.only_on_collectors=true"]
    shell.run(*COMMON, *env, "stop.frames=8000", run.arg)
    assert [worker for worker, _ in notes(tmp_path, "made")] == list("012345")
    assert {role for _, role in notes(tmp_path, "made")} == {"collector"}  # the evaluator is started as one
    assert notes(tmp_path, "closed") == notes(tmp_path, "made")
    assert run.result["eval_return"] > LEARNED and any("eval/return" in row for row in run.metrics)
    shell.assert_nothing_left()


@pytest.mark.slow
@pytest.mark.parametrize("layout", [["topology=inline"], ["topology=sync", "topology.learners=2"]], ids=" ".join)
def test_it_changes_neither_the_weights_nor_the_final_score(shell, tmp_path, layout):
    runs = [Run(tmp_path / value) for value in ("false", "true")]
    for run in runs:
        shell.run(*COMMON, *rough("Aim"), *layout, "stop.frames=6000", f"eval.background={run.path.name}", run.arg)
    assert runs[0].weights() == runs[1].weights() and runs[0].result["eval_return"] == runs[1].result["eval_return"]
    scores = {row["frames"]: row["eval/return"] for row in runs[0].metrics if "eval/return" in row}
    first = next(row for row in runs[1].metrics if "eval/return" in row)
    assert first["eval/return"] == scores[first["eval/frames"]]


@pytest.mark.slow
def test_a_killed_evaluator_is_replaced_and_the_run_resumes(shell, run):
    env = [*rough("Slow", step=0.001), "env.num_envs=2"]
    command = shell.start(*COMMON, *env, "topology=async", "eval.background=true", "stop.frames=1e9", run.arg)

    def scores():
        return sum("eval/return" in row for row in run.metrics)

    wait_until(scores, "an evaluation")
    os.kill(run.pid("evaluator"), signal.SIGKILL)
    wait_until(lambda before=scores(): scores() > before + 1, "two more")  # noqa: B008
    command.process.terminate()
    assert "The evaluator" in command.wait(128 + signal.SIGTERM)
    shell.assert_nothing_left()
    shell.run("resume", run.path, f"stop.frames={run.frames + 500}")
    assert run.result["objective_source"] == "final_evaluation"
    run.assert_one_curve()


@pytest.mark.slow
def test_an_evaluator_that_always_fails_ends_the_run_with_its_traceback(shell, run, tmp_path):
    env = [*rough("Heavy", folder=tmp_path / "missing"), "env.only_on_collectors=true"]
    assert "No such file" in shell.run(*COMMON, *env, "launcher.max_restarts=1", run.arg, status=1)
    shell.assert_nothing_left()


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["topology=inline", "env.only_on_collectors=true"], "runs the envs in the learner"),
        (["+experiment=cartpole_external", "eval.background=true"], "rlexp runs no env"),
        (["env.index_kwarg=port", "env.kwargs.port=3"], "Leave it out"),
    ],
)
def test_a_pair_that_cannot_work_is_refused(overrides, reason):
    with pytest.raises(rlexp.ConfigError, match=reason):
        rlexp.train(overrides)
