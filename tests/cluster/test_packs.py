"""Runs that share their jobs."""

import json
from pathlib import Path

import pytest

from rlexp.run.directory import find_runs
from tests.support import SMALL, Run, wait_until, wrapped

pytestmark = pytest.mark.cluster

BRIEF = [*SMALL, "topology=inline", "logger=none", "eval.every_frames=null"]
PACKED = ["launcher=slurm", "launcher.pack=2", "run_dir=packed"]
PREEMPTIBLE = ["launcher.learner.partition=preemptible", "launcher.learner.additional_parameters.exclusive=true"]


def paced(gate):
    return ["env=gym", "env.id=CartPole-v1", wrapped("Paced", gate=gate, seconds=0.02)]


def statuses(login):
    return json.loads(login.run("status", "packed", "--json"))


def trained():
    """The runs that the jobs have seen to their end, by their logs."""
    lines = [line for log in Path("packed/logs").glob("pack-[0-9]*.log") for line in log.read_text().splitlines()]
    return sorted(int(line.removesuffix(": finished").rpartition("/")[2]) for line in lines if ": finished" in line)


def test_40_runs_go_through_2_jobs_of_which_one_is_preempted(cluster, login, shell, tmp_path):
    sweep = ["-m", *BRIEF, *paced(gate := tmp_path / "gate"), "stop.frames=2048", "seed=range(40)"]
    command = login.start(*sweep, *PACKED, "launcher.max_parallel=4", *PREEMPTIBLE)
    runs = [Run(f"packed/{i}") for i in range(40)]
    wait_until(lambda: sum(run.frames > 0 for run in runs) == 4, "four runs to train", 150)
    node, _ = cluster.queue("%N")
    cluster("run", "sbatch", "--exclusive", f"--nodelist={node}", "--output=/dev/null", "--wrap=sleep 1")
    wait_until(lambda: sum("preempted" in run.events for run in runs[:4]) == 2, "two runs to be put back")
    gate.touch()
    assert command.wait(seconds=400).count("packed job") == 1 and not cluster.queue()
    assert trained() == list(range(40))
    shell.run(*sweep, "run_dir=alone")
    for i, run in enumerate(runs):
        assert run.result["status"] == "finished" and run.result["restarts"] == 0
        assert run.weights() == Run(f"alone/{i}").weights()
        run.assert_one_curve()


def test_status_cancel_and_resume_take_one_run_of_a_pack(cluster, login, tmp_path):
    sweep = ["-m", *BRIEF, *paced(gate := tmp_path / "gate"), "stop.frames=2e4", "seed=range(5)"]
    login.run(*sweep, *PACKED, "launcher.max_parallel=2", "launcher.wait=false")
    runs = [Run(f"packed/{i}") for i in range(5)]
    for run in runs[:2]:
        run.wait_for_more_frames(150)
    [job] = cluster.queue()
    assert [each["status"] for each in statuses(login)] == ["running"] * 2 + ["pending"] * 3
    assert "still going" in login.run("resume", runs[3].path, status=2)
    for run in (runs[2], runs[0]):
        login.run("cancel", run.path)
    runs[3].wait_for_more_frames()
    assert runs[0].checkpoints and not runs[2].frames and cluster.queue() == [job]
    assert [each["status"] for each in statuses(login)] == ["interrupted", "running"] * 2 + ["pending"]
    gate.touch()
    cluster.wait_until_empty(120)
    assert trained() == [1, 3, 4] and Path("packed/report.html").exists()
    login.run("resume", "packed", "launcher.wait=true")
    assert trained() == [0, 1, 2, 3, 4] and "Resuming at" in runs[0].events


def test_a_pack_at_its_time_limit_saves_its_runs_and_comes_back(cluster, login, tmp_path):
    sweep = ["-m", *BRIEF, *paced(gate := tmp_path / "gate"), "stop.frames=2e4", "seed=0,1"]
    command = login.start(*sweep, *PACKED)
    runs = [Run(f"packed/{i}") for i in range(2)]
    for run in runs:
        wait_until(lambda: run.frames > 1024, "some training", 150)  # noqa: B023
    cluster("run", "scancel", "--signal=USR2", *cluster.queue())
    for run in runs:
        wait_until(lambda: "Resuming at" in run.events, "the run to resume", 150)  # noqa: B023
    gate.touch()
    command.wait()
    for run in runs:
        assert run.result["status"] == "finished" and not (run.path / "metrics.discarded.jsonl").exists()


def test_the_runs_of_a_pack_that_cannot_start_end_and_name_its_log(cluster, login):
    output = login.run("-m", *BRIEF, "seed=0,1,2", *PACKED, "launcher.learner.setup=['exit 3']", status=143)
    assert output.count("logs are in") == 3 and not cluster.queue()


@pytest.mark.parametrize("pack", [2, pytest.param("null", marks=pytest.mark.thorough)])
def test_a_search_runs_on_slurm(cluster, login, pack):
    search = ["tune", *BRIEF, "stop.frames=1536", "algorithm.lr=interval(1e-4,1e-2)", "--trials=3", "--finalists=1"]
    login.start(*search, "--seeds=3", *PACKED, f"launcher.pack={pack}", "launcher.max_parallel=2").wait(seconds=400)
    assert sorted(Run(run.path).result["status"] for run in find_runs("packed")) == ["finished"] * 7 + ["paused"] * 2
    assert Path("packed/best.yaml").exists()
    cluster.wait_until_empty()
