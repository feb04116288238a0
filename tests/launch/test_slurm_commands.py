"""What the sandbox's SLURM cannot be made to do: a controller that times out, and several clusters."""

import json
import shutil

import pytest

from rlexp.cli.main import main
from rlexp.launch.slurm import cluster
from rlexp.launch.slurm.cluster import Batch, Cluster, JobState, SlurmError
from tests.support import SMALL

TIMED_OUT = SlurmError("sbatch: error: Batch job submission failed: Socket timed out on send/recv operation")


@pytest.fixture
def slurm(monkeypatch):
    """Gives its `answers` in turn, and notes the `calls`."""

    def call(*command, script=None, variables=None):
        call.calls.append(command)
        if isinstance(answer := call.answers.pop(0), Exception):
            raise answer
        return answer

    call.calls = []
    monkeypatch.setattr(cluster, "call", call)
    monkeypatch.setattr(cluster, "PAUSES_S", (0, 0))
    return call


@pytest.mark.parametrize(("queued", "job", "submissions"), [("5 6", "6", 1), ("5", "7", 2)])
def test_a_submission_that_times_out_is_made_exactly_once(slurm, queued, job, submissions):
    slurm.answers = [TIMED_OUT, "".join(f"{each:20}{each:20}/a run/log  \n" for each in queued.split()), "7\n"]
    assert Cluster(None).submit(Batch(""), "/a run/log", is_known="5".__eq__) == (job, None)
    assert [call[0] for call in slurm.calls].count("sbatch") == submissions


def test_a_refusal_is_not_tried_again(slurm):
    slurm.answers = [SlurmError("invalid partition")]
    with pytest.raises(SlurmError):
        Cluster(None).submit(Batch(""), "log", bool)


def test_the_cluster_that_takes_a_job_is_named_in_every_later_command(slurm):
    slurm.answers = ["9;west\n", "CLUSTER: west\n9|PENDING|(PartitionTimeLimit)\n", "", ""]
    job, name = Cluster("east,west").submit(Batch(""), "log", bool)
    cluster = Cluster(name)
    assert cluster.jobs(0)[job].needs_help and not JobState("PENDING", "(QOSMaxJobsPerUserLimit)").needs_help
    cluster.cancel([job])
    cluster.requeue(job)
    assert all("--clusters=west" in call for call in slurm.calls[1:])


def test_64_waiting_collectors_together_ask_less_than_once_a_second(slurm, monkeypatch):
    slurm.answers, collectors = ["1|PENDING|(Resources)"] * 10_000, [Cluster(None) for _ in range(64)]
    for second in range(600):
        monkeypatch.setattr(cluster.time, "monotonic", lambda now=second: now)
        assert all(each.may_hold("1", askers=64) for each in collectors)
    assert 64 < len(slurm.calls) < 600


def test_a_run_that_has_ended_is_shown_while_slurm_does_not_answer(slurm, train, monkeypatch, capsys):
    run = train(*SMALL, "stop.frames=256")
    (run.path / "jobs.json").write_text(json.dumps({"launcher": "slurm", "learners": ["1"], "collectors": {}}))
    monkeypatch.setattr(shutil, "which", lambda name: name)
    cluster.cluster_named.cache_clear()
    slurm.answers = [SlurmError("squeue: fatal: Could not establish a configuration source")] * 2
    capsys.readouterr()
    assert main(["status", str(run.path)]) == 0 and "finished" in capsys.readouterr().out
    (run.path / "result.json").unlink()
    assert main(["status", str(run.path)]) == 1 and "login node" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(("minutes", "warning_s"), [(1, 15), (4, 60), (600, 120)])
def test_the_warning_before_a_time_limit_leaves_most_of_the_time_to_train(run, capsys, minutes, warning_s):
    limits = [f"launcher.{role}.timeout_min={minutes}" for role in ("learner", "collector")]
    assert main([*SMALL, "launcher=slurm", "launcher.dry_run=true", *limits, run.arg]) == 0
    assert capsys.readouterr().out.count(f"#SBATCH --signal=USR2@{warning_s}\n") == 2


def test_a_packed_job_asks_for_what_its_runs_need_together(capsys):
    needs = ["launcher.learner.cpus_per_task=2", "launcher.learner.mem_gb=1.5", "launcher.learner.gpus_per_node=1"]
    packed = ["launcher=slurm", "launcher.dry_run=true", "launcher.pack=3"]
    assert main(["-m", "seed=0,1,2,3", "topology=inline", *packed, *needs]) == 0
    script = capsys.readouterr().out
    assert all(script.count(f"#SBATCH --{x}\n") == 1 for x in ("cpus-per-task=6", "mem=4608MB", "gpus-per-node=1"))
    assert main(["-m", "seed=0,1", *packed]) == 2 and "topology=inline" in capsys.readouterr().err
    assert main(["-m", "launcher.learner.mem_gb=1,2", "topology=inline", *packed]) == 2
    assert "share their jobs" in capsys.readouterr().err
