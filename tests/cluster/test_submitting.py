"""From the login node to the queue and back."""

import json
import shlex
import shutil
import signal
import sys

import pytest

from tests.support import ENDLESS, ROOT, SMALL, Run, repeats, tiny, wait_until
from tests.test_project import ASCII, MOTH, ODD

pytestmark = pytest.mark.cluster

ALONE = ["launcher=slurm", "topology.collectors=1", "algorithm.minibatch_size=64"]
SHORT = [*SMALL, *ALONE, "stop.frames=1000", "logger=none"]
LIMITS = {"RLEXP_SLURM_SACCT": "1", "RLEXP_SLURM_EXTRA": "AccountingStorageEnforce=limits"}
HELD = "launcher.learner.additional_parameters.begin=now+3600"


@pytest.mark.parametrize("transport", ["rpc", *repeats("gloo")])
def test_pendulum_is_solved_across_nodes_and_partitions(cluster, login, tmp_path, transport):
    run = Run(tmp_path / 'it\'s a "café", $HOME; #1')
    roles = ["launcher.learner.additional_parameters.exclusive=true", "launcher.collector.partition=preemptible"]
    roles += ["launcher.learner.mem_gb=1.5", "launcher.collector.timeout_min=30"]
    habits = {
        "SBATCH_TIMELIMIT": "5",
        "SBATCH_WAIT": "1",
        "SBATCH_OUTPUT": "/nowhere/log",
        "SBATCH_MEM_PER_NODE": "700",
    }
    output = login.run("+experiment=pendulum", "launcher=slurm", f"transport={transport}", *roles, run.arg, **habits)
    assert run.result["eval_return"] >= -200
    learner, collector = (cluster.job(run.json(f"processes/{role}-0")["job_id"]) for role in ("learner", "collector"))
    assert [learner[key] for key in ("Partition", "MinMemoryNode", "JobState")] == ["train", "1.50G", "COMPLETED"]
    assert [collector[key] for key in ("Partition", "TimeLimit")] == ["preemptible", "00:30:00"]
    assert learner["NodeList"] != collector["NodeList"] and collector["ArrayTaskId"] == "0"
    assert f"learner running {learner['NodeList']}" in output
    assert not cluster.queue()


def test_a_refusal_is_in_slurms_words_and_leaves_nothing(cluster, login, run):
    output = login.run("-m", *SHORT, "launcher.collector.partition=train,nowhere", run.arg, status=2)
    assert "invalid partition" in output.lower() and "Traceback" not in output
    assert not cluster.queue() and not run.path.exists()


@pytest.mark.parametrize("cluster", [LIMITS], indirect=True)
def test_a_refusal_halfway_cancels_what_was_submitted(cluster, login, run):
    """The sandbox's own association allows no wall time, so the QOS has to."""
    cluster("run", "sacctmgr", "--immediate", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=3", "MaxWall=60")
    wait_until(lambda: "MaxWallPJ=60" in cluster("run", "scontrol", "show", "assoc_mgr", "flags=qos"), "the limit")
    assert "QOSMaxSubmitJobPerUserLimit" in login.run("-m", *SHORT, HELD, "seed=0,1", run.arg, status=2)
    assert cluster("run", "squeue", "--noheader", "--states=all", "--format=%T").split() == ["CANCELLED"] * 3
    assert not cluster.queue() and not run.path.exists()


@pytest.mark.parametrize("window", ["2", *repeats("null")])
def test_a_sweep_of_six_finishes_where_there_is_room_for_two(cluster, login, run, window):
    """Each job takes a whole node. With a window it also goes on with no launcher."""
    whole = [f"launcher.{role}.additional_parameters.exclusive=true" for role in ("learner", "collector")]
    waits = f"launcher.wait={window == 'null'}"
    command = login.start("-m", *SHORT, *whole, "seed=range(6)", f"launcher.max_parallel={window}", waits, run.arg)
    points, most = [Run(run.path / str(i)) for i in range(6)], 0

    def all_ended():
        nonlocal most
        most = max(most, sum(job.endswith("learner RUNNING") for job in cluster.queue("%j %T")))
        return all(point.result for point in points)

    wait_until(all_ended, "six results", 200)
    command.wait()
    assert [point.result["status"] for point in points] == ["finished"] * 6
    assert most == 2 if window == "2" else most >= 2
    cluster.wait_until_empty()


def test_status_cancel_and_resume_with_no_launcher(cluster, login, run):
    login.run(*ENDLESS, *ALONE, HELD, "launcher.wait=false", run.arg)
    status = json.loads(login.run("status", run.path, "--json"))
    assert status["status"] == "pending"
    assert (status["jobs"][0]["role"], status["jobs"][0]["where"]) == ("learner", "(BeginTime)")
    assert "still going" in login.run("resume", run.path, status=2)

    cluster("run", "scontrol", "update", f"JobId={status['jobs'][0]['job_id']}", "StartTime=now")
    run.wait_for_collectors(1)
    assert "running" in login.run("status", run.path)
    joiner = login.start("join", run.path)
    run.wait_for_collectors(2)
    login.run("cancel", run.path)
    assert "Joined as collector 1" in joiner.wait()
    stopped = run.result
    assert not cluster.queue() and (stopped["status"], run.checkpoints) == ("interrupted", [stopped["frames"]])

    # From inside another job, whose variables must not reach the new ones.
    more = [f"stop.frames={stopped['frames'] + 500}", "launcher.wait=true", HELD.replace("now+3600", "now")]
    inner = shlex.join([sys.executable, "-m", "rlexp", "resume", str(run.path), *more])
    login.command("sbatch", "--wait", "--ntasks=2", "--mem-per-cpu=100", "--wrap", inner).wait()
    assert run.result["status"] == "finished"
    run.assert_one_curve()
    cluster.wait_until_empty()


def test_ctrl_c_checkpoints_and_empties_the_queue(cluster, login, run):
    command = login.start("-m", *ENDLESS, *ALONE, "seed=0,1", "launcher.max_parallel=1", run.arg)
    first = Run(run.path / "0")
    first.wait_for_more_frames()
    command.process.send_signal(signal.SIGINT)
    assert "pending (Dependency)" in command.wait(130)
    assert not cluster.queue()
    assert first.checkpoints == [first.result["frames"]]
    assert Run(run.path / "1").result["status"] == "interrupted"


def test_collectors_leave_when_their_learner_is_cancelled(cluster, login, run):
    login.run(*ENDLESS, *ALONE, "launcher.wait=false", run.arg)
    run.wait_for_collectors(1)
    cluster("run", "scancel", run.json("processes/learner-0")["job_id"])
    cluster.wait_until_empty()
    assert run.checkpoints == [run.result["frames"]]


def test_a_failed_run_is_failed_in_slurm(cluster, login, run):
    login.run(*SHORT, "env=gym", *tiny("Faulty", fault="poison"), "launcher.wait=false", run.arg)
    cluster.wait_until_empty(90)
    assert "NaN" in run.result["error"]
    assert cluster.job(run.json("processes/learner-0")["job_id"])["JobState"] == "FAILED"


def test_a_setup_that_fails_is_reported(cluster, login, run):
    output = login.run(*SHORT, "launcher.learner.setup=['echo no such module; exit 3']", run.arg, status=1)
    assert "no such module" in output and not cluster.queue()


def test_delayed_launcher_submits_to_slurm(cluster, login):
    output = login.command(sys.executable, ROOT / "examples/own_loop.py").wait(seconds=200)
    assert "learner job" in output and int(output.split()[-1]) < 30
    assert not cluster.queue()


def test_an_ensemble_with_no_launcher_waiting_writes_its_record_and_report(cluster, login, run):
    login.run(*SHORT, "ensemble.members=3", "launcher.max_parallel=2", "launcher.wait=false", run.arg)
    assert run.json("ensemble")["summary"]["members"] == 3
    wait_until((run.path / "report.html").exists, "the report", 200)
    cluster.wait_until_empty()
    members = run.json("ensemble")["members"].values()
    assert [member["status"] for member in members] == ["finished"] * 3
    assert len({tuple(member["returns"]) for member in members}) == 3


@pytest.mark.thorough
def test_a_users_project_with_odd_names_in_an_ascii_locale(cluster, login, tmp_path):
    login.cwd = shutil.copytree(ROOT / "examples/project", tmp_path / ODD)
    login.run(*MOTH, "launcher=slurm", "stop.frames=2000", f"name={ODD}", f"run_dir={ODD}", **ASCII)
    run = Run(login.cwd / ODD)
    assert run.result["status"] == "finished" and any("custom/arrived" in row for row in run.metrics)
    cluster.wait_until_empty()


def test_a_population_evolves_on_slurm(login):
    params = [
        "ensemble.members=2",
        "ensemble.evolve.every_frames=512",
        "ensemble.evolve.params={algorithm.lr:[1e-5,1e-2]}",
    ]
    login.run(
        *SMALL,
        *params,
        "stop.frames=1024",
        "topology.collectors=1",
        "algorithm.minibatch_size=64",
        "logger=none",
        "launcher=slurm",
        "run_dir=all",
    )
    record = json.loads((login.cwd / "all/ensemble.json").read_text())
    assert [each["frames"] for each in record["lineage"]] == [512] and record["summary"]["finished"] == 2
