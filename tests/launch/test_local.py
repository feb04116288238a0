"""Real jobs on this machine: signals, deaths and sweeps."""

import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios

import psutil
import pytest

from tests.support import ENDLESS, SMALL, Run, tiny, wait_until

GYM = [*SMALL, "env=gym", "logger=none"]


def test_the_main_job(shell):
    output = shell.run("+experiment=pendulum")
    [run] = map(Run, shell.cwd.glob("outputs/*"))
    assert run.result["eval_return"] >= -200
    assert f"return {run.result['eval_return']:.1f} over 50 episodes" in output
    assert str(run.path / "curve.png") in output and "2 collectors" in output
    assert len(output.splitlines()) < 30 and "\x1b" not in output
    assert len({run.pid("learner"), run.pid("collector", 0), run.pid("collector", 1)}) == 3
    shell.assert_nothing_left()


def test_a_terminal_gets_a_bar(run):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    command = [sys.executable, "-m", "rlexp", *ENDLESS, "topology=inline", "name=[red]x", run.arg]
    env = {**os.environ, "TERM": "xterm", "PYTHONUTF8": "1"}
    process, shown = subprocess.Popen(command, stdout=theirs, env=env), bytearray()

    def has_shown(*parts):
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 4096))
        return all(part.encode() in shown for part in parts)

    try:
        wait_until(lambda: has_shown("━", "[red]x", "fps", "return", "2 collectors", "left"), "the bar")
        process.send_signal(signal.SIGINT)
        wait_until(lambda: has_shown("\x1b[?25h", "rlexp resume"), "the cursor and the closing lines")
        assert process.wait(30) == 130
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize(("topology", "number"), [("sync", signal.SIGINT), ("inline", signal.SIGTERM)])
def test_a_signal_checkpoints_and_the_run_carries_on(shell, run, topology, number):
    command = shell.start(
        *ENDLESS, f"topology={topology}", "topology.collectors=1", "algorithm.minibatch_size=64", run.arg
    )
    run.wait_for_more_frames()
    assert "still going" in shell.run("resume", run.path, status=2)
    command.process.send_signal(number)
    assert "rlexp resume" in command.wait(128 + number)
    assert not shell.processes()
    stopped = run.result
    assert (stopped["status"], run.checkpoints) == ("interrupted", [stopped["frames"]])
    shell.run("resume", run.path, f"stop.frames={stopped['frames'] + 128}", "topology=inline")
    assert (run.result["frames"], run.result["updates"]) == (stopped["frames"] + 128, stopped["updates"] + 4)
    run.assert_one_curve()


def test_a_signal_during_start_up_leaves_no_process(shell, run):
    command = shell.start(*ENDLESS, run.arg)
    wait_until(lambda: run.json("jobs").get("collectors"), "the jobs to start")
    command.process.terminate()
    command.wait(143)
    assert not shell.processes() and run.result["status"] == "interrupted"


@pytest.mark.parametrize("transport", ["rpc", "gloo"])
def test_a_run_outlives_its_collector_and_its_learner(shell, run, transport):
    command = shell.start(*ENDLESS, f"transport={transport}", "checkpoint.every_frames=2000", run.arg)
    run.wait_for_collectors(2)
    ours = [each.laddr.ip for job in shell.processes() for each in job.net_connections() if each.status == "LISTEN"]
    assert set(ours) == {"127.0.0.1"}

    victim = run.pid("collector", 1)
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: run.json("progress")["restarts"] == 1, "a new collector")
    run.wait_for_collectors(2)
    assert run.pid("collector", 1) != victim

    wait_until(lambda: run.checkpoints, "a checkpoint")
    collectors = [run.pid("collector", index) for index in (0, 1)]
    os.kill(run.pid("learner"), signal.SIGKILL)
    wait_until(lambda: "Resuming at" in run.events, "a new learner")
    run.wait_for_collectors(2)
    assert [run.pid("collector", index) for index in (0, 1)] == collectors

    assert json.loads(shell.run("status", run.path, "--json"))["status"] == "running"
    shell.run("cancel", run.path)
    command.wait(143)
    run.assert_one_curve()
    shell.assert_nothing_left()


@pytest.mark.slow
def test_a_run_goes_on_past_a_frozen_env_and_replaces_it(shell, run):
    faulty = tiny("Faulty", fault="hang", once=shell.cwd / "claimed", at=100)
    command = shell.start(*GYM, *faulty, "stop.frames=1e9", "eval.every_frames=null", "topology.stall_s=2", run.arg)
    wait_until(lambda: run.json("progress").get("restarts"), "a new collector")
    assert "did not step within 2 s" in run.events
    run.wait_for_collectors(2)
    command.process.terminate()
    command.wait(143)


@pytest.mark.slow
def test_collectors_end_when_learner_and_launcher_are_killed(shell, run):
    command = shell.start(*ENDLESS, "topology.collectors=1", "algorithm.minibatch_size=64", run.arg)
    run.wait_for_collectors(1)
    command.process.kill()
    run.wait_for_more_frames()
    psutil.Process(run.pid("learner")).kill()
    shell.assert_nothing_left(seconds=30)
    assert "no result" in shell.run("status", run.path)


@pytest.mark.slow
def test_a_sweep_keeps_its_window_and_outlives_a_failed_point(shell, run):
    sweep = ["-m", *GYM, *tiny("Faulty", fault="raise", at="1,999,998"), "topology=inline", "stop.frames=256", run.arg]
    output = shell.run(*sweep, "launcher.max_parallel=2", status=1)
    points = [Run(run.path / name) for name in "012"]
    assert [point.result["status"] for point in points] == ["failed", "finished", "finished"]
    table = [line.split() for line in output.splitlines()]
    assert ["0", "env.kwargs.at=1", "failed", "0", "-"] in table
    assert ["2", "env.kwargs.at=998", "finished", "256", f"{points[2].result['eval_return']:.3g}"] in table
    began = [min(file.stat().st_mtime for file in point.path.glob(".submitit/*_submitted.pkl")) for point in points]
    first_end = min((point.path / "result.json").stat().st_mtime for point in points)
    assert began[1] < first_end < began[2]
    assert [each["status"] for each in json.loads(shell.run("status", run.path, "--json"))] == [
        "failed",
        "finished",
        "finished",
    ]
    assert "Already finished: 2 of 3" in shell.run("resume", run.path, status=1)


def test_forked_jobs_have_their_own_sessions_and_global_generators_and_outlive_the_forker(shell, run):
    (shell.cwd / "drawing.py").write_text(
        "import os, random, numpy, torch\n"
        "if 'RLEXP_JOB_ID' in os.environ:\n"
        "    print('drew', random.random(), numpy.random.rand(), torch.rand(1).item())\n"
    )
    shell.command(sys.executable, "-m", "rlexp", *ENDLESS, "imports=[drawing]", run.arg)
    run.wait_for_collectors(2)
    jobs = [psutil.Process(run.pid(*job)) for job in (("learner", 0), ("collector", 0), ("collector", 1))]
    assert all(os.getsid(job.pid) == job.pid for job in jobs)
    logs = [file.read_text() for file in (run.path / "logs").glob("*-[01].log")]
    assert len({number for text in logs for number in text.partition("drew ")[2].split()[:3]}) == 9
    [forker] = {job.parent() for job in jobs}
    assert "forker" in " ".join(forker.cmdline())
    forker.kill()
    jobs[1].kill()
    wait_until(lambda: run.pid("collector", 0) != jobs[1].pid, "a collector to be started without the forker")
    run.wait_for_collectors(2)
    assert jobs[0].is_running()


def test_a_forked_job_ends_as_a_process_of_its_own_would(shell, run):
    (shell.cwd / "careless.py").write_text(
        "import atexit, ctypes, os\n"
        "if 'RLEXP_JOB_ID' in os.environ:\n"
        "    never_closed = open('python.txt', 'w')\n"
        "    never_closed.write('kept')\n"
        "    atexit.register(os.mkdir, 'handled')\n"
        "    libc = ctypes.CDLL(None)\n"
        "    libc.fopen.restype = ctypes.c_void_p\n"
        "    libc.fputs(b'kept', ctypes.c_void_p(libc.fopen(b'c.txt', b'w')))\n"
    )
    arguments = *SMALL, "-m", "seed=0", "stop.frames=256", "imports=[careless]", run.arg
    shell.command(sys.executable, "-m", "rlexp", *arguments).wait()
    assert [(shell.cwd / name).read_text() for name in ("python.txt", "c.txt")] == ["kept", "kept"]
    assert (shell.cwd / "handled").exists()
