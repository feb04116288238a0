"""Each run meets one fault, and must finish with one curve and an empty queue."""

import os
import signal
import time

import pytest

from rlexp.run.checkpoints import read_state
from tests.support import SMALL, repeats, wait_until, wrapped

pytestmark = pytest.mark.cluster

FRAMES, INTERVAL = 20_000, 512


@pytest.fixture
def trial(cluster, login, run, tmp_path):
    """A run whose jobs each have a node. It is slow until `finish` opens the gate."""

    class Trial:
        def start(self, *overrides):
            whole = [f"launcher.{role}.additional_parameters.exclusive=true" for role in ("learner", "collector")]
            paced = ["env=gym", "env.id=CartPole-v1", wrapped("Paced", gate=tmp_path / "gate", seconds=0.02)]
            limits = [f"stop.frames={FRAMES}", "eval.every_frames=null", "logger=none"]
            self.command = login.start(*SMALL, *paced, *limits, "launcher=slurm", *whole, *overrides, run.arg)

        def node(self, role, index=0):
            return int(run.json(f"processes/{role}-{index}")["host"].removeprefix("node"))

        def job(self, role, index=0):
            return run.json(f"processes/{role}-{index}")["job_id"]

        def wait_for_resume(self):
            """Returns the frames at which the learner took up again."""
            wait_until(lambda: "Resuming at" in run.events, "the learner to resume", 150)
            run.wait_for_collectors(2)
            return int(run.events.partition("Resuming at ")[2].split()[0].replace(",", ""))

        def finish(self):
            run.wait_for_more_frames()
            (tmp_path / "gate").touch()
            wait_until(lambda: run.result.get("status") in ("finished", "failed"), "the result", 120)
            self.command.wait()
            assert run.result["status"] == "finished" and run.result["frames"] >= FRAMES
            run.assert_one_curve()
            cluster.wait_until_empty()

        def assert_no_update_was_lost(self):
            assert not (run.path / "metrics.discarded.jsonl").exists()
            assert run.result["updates"] == run.result["frames"] // 256 * 2

    return Trial()


@pytest.mark.parametrize("late", ["learner", *repeats("collector")])
def test_one_role_starts_30_s_after_the_other(trial, run, late):
    trial.start(f"launcher.{late}.setup=['sleep 30']")
    run.wait_for_collectors(2)
    began = {role: run.json(f"processes/{role}-0")["time"] for role in ("learner", "collector")}
    assert began[late] - min(began.values()) > 15
    trial.finish()


@pytest.mark.parametrize("transport", ["rpc", *repeats("gloo")])
def test_a_collectors_node_is_powered_off(trial, cluster, run, transport):
    trial.start(f"transport={transport}")
    run.wait_for_collectors(2)
    cluster("node-down", node := trial.node("collector"))
    run.wait_for_collectors(1)
    run.wait_for_more_frames(20)
    run.wait_for_collectors(2, seconds=150)
    assert trial.node("collector") != node
    trial.finish()


@pytest.mark.parametrize("transport", ["gloo", *repeats("rpc")])
def test_a_collectors_node_is_unplugged_and_plugged_back(trial, cluster, run, transport):
    trial.start(f"transport={transport}", "transport.timeout_s=3")
    run.wait_for_collectors(2)
    cluster("partition", node := trial.node("collector"))
    run.wait_for_collectors(1)
    run.wait_for_more_frames(20)
    time.sleep(4)  # past the deadline of the call in flight
    cluster("heal", node)
    run.wait_for_collectors(2)
    trial.finish()


def test_a_collector_that_is_killed_is_resubmitted(trial, run):
    trial.start()
    run.wait_for_collectors(2)
    job = trial.job("collector")
    os.kill(run.pid("collector"), signal.SIGKILL)
    wait_until(lambda: trial.job("collector") != job, "another job")
    run.wait_for_collectors(2)
    trial.finish()


@pytest.mark.parametrize(
    ("role", "partition"),
    [
        ("learner", "preemptible"),
        ("collector", "graceful"),
        *repeats(("learner", "graceful"), ("collector", "preemptible")),
    ],
)
def test_preemption(trial, cluster, run, role, partition):
    trial.start(f"launcher.{role}.partition={partition}", "launcher.wait=false")
    run.wait_for_collectors(2)
    frames, job = run.frames, trial.job(role)
    cluster(
        "run", "sbatch", "--exclusive", f"--nodelist=node{trial.node(role)}", "--output=/dev/null", "--wrap=sleep 15"
    )
    if role == "learner":
        assert trial.wait_for_resume() >= frames
    else:
        wait_until(lambda: run.json("progress")["restarts"], "the collector to come back", 150)
    assert cluster.job(job)["Restarts"] == "1"
    trial.finish()
    trial.assert_no_update_was_lost()


def test_where_requeueing_is_forbidden_the_launcher_submits_the_learner_again(trial, cluster, run):
    trial.start()
    run.wait_for_collectors(2)
    cluster("run", "scontrol", "update", f"JobId={(job := trial.job('learner'))}", "Requeue=0")
    os.kill(run.pid("learner"), signal.SIGUSR2)  # the warning of a time limit
    assert trial.wait_for_resume() > 0 and trial.job("learner") != job
    trial.finish()


def test_scontrol_requeue(trial, cluster, run):
    trial.start("transport=gloo")
    run.wait_for_collectors(2)
    frames = run.frames
    cluster("run", "scontrol", "requeue", trial.job("learner"))
    assert trial.wait_for_resume() >= frames
    trial.finish()
    trial.assert_no_update_was_lost()


def test_self_play_keeps_its_pool_through_a_killed_collector_and_a_requeued_learner(cluster, login, run):
    def pool():
        folder = run.path / f"checkpoints/{run.checkpoints[-1]}"
        return {name: x.numpy().tobytes() for name, x in read_state(folder)["learner"]["files"].items()}

    game = ["+experiment=tictactoe", "algorithm.hidden=[16]", "env.num_envs=2", "stop.frames=1e9", "eval.episodes=2"]
    kept = [
        "agents.pool_every_frames=2000",
        "agents.pool_size=1000",
        "checkpoint.keep=99",
        "checkpoint.every_frames=4000",
    ]
    command = login.start(*game, *kept, "compile=false", "logger=none", "launcher=slurm", run.arg)
    run.wait_for_collectors(2)
    os.kill(run.pid("collector"), signal.SIGKILL)
    wait_until(lambda: run.json("progress")["restarts"] and run.checkpoints, "the collector's return", 150)
    before = pool()
    cluster("run", "scontrol", "requeue", run.json("processes/learner-0")["job_id"])
    wait_until(lambda: "Resuming at" in run.events, "the learner to resume", 150)
    run.wait_for_collectors(2)
    resumed_at = run.checkpoints[-1]
    wait_until(lambda: run.checkpoints[-1] > resumed_at, "a later checkpoint")
    assert len(before) > 1 and before.items() < pool().items()
    login.run("cancel", run.path)
    command.wait(143)
    cluster.wait_until_empty()


def test_time_limits(trial, cluster, run):
    """The limit is brought near once the run trains. One that was short from the start could end before the imports."""
    trial.start("launcher.learner.timeout_min=30", "launcher.collector.timeout_min=30", "launcher.wait=false")
    run.wait_for_collectors(2)
    jobs = [trial.job("learner"), trial.job("collector")]
    for job in jobs:
        assert cluster.job(job)["TimeLimit"] == "00:30:00"
        cluster("run", "scontrol", "update", f"JobId={job}", "EndTime=now+120")  # SLURM now owes it the warning
    for job in jobs:
        wait_until(lambda job=job: cluster.job(job)["Restarts"] != "0", "a requeued job")
        cluster("run", "scontrol", "update", f"JobId={job}", "TimeLimit=30")
    assert trial.wait_for_resume() > 0
    assert "reached its time limit" in run.events
    trial.finish()
    trial.assert_no_update_was_lost()


@pytest.mark.parametrize("how", ["kill", *repeats("power")])
def test_a_learner_that_dies_loses_at_most_one_interval(trial, cluster, run, how):
    trial.start(f"checkpoint.every_frames={INTERVAL}", f"launcher.wait={how == 'power'}")
    wait_until(lambda: run.frames > INTERVAL + 256, "work past a checkpoint")
    node, collector = trial.node("learner"), run.pid("collector")
    cluster("node-down", node) if how == "power" else os.kill(run.pid("learner"), signal.SIGKILL)
    frames = run.frames
    assert frames - INTERVAL <= trial.wait_for_resume() <= frames
    assert run.pid("collector") == collector and (how == "kill" or trial.node("learner") != node)
    trial.finish()
