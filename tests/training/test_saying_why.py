"""A run says what will end it, what did, and where its time went."""

import pytest

from rlexp.cli.main import main
from rlexp.run.time_shares import advice, time_shares
from tests.support import SMALL, rough


def test_the_limits_in_force_the_one_that_fired_and_a_spent_schedule_are_told(shell, run):
    limits = ["stop.frames=512", "stop.seconds=3600", "algorithm.lr_schedule=linear"]
    output = shell.run("topology=inline", *SMALL, "logger=none", *limits, run.arg)
    assert "stop.frames=512" in output and "stop.seconds=3600" in output and "Ended: by stop.frames" in output
    assert run.result["stop_reason"] == "stop.frames"
    output = shell.run("resume", run.path, "stop.frames=null", "stop.episodes=60", "schedule_frames=512")
    assert "schedule_frames=" in output and run.result["stop_reason"] == "stop.episodes"


def test_slow_evaluation_is_measured_and_its_fix_is_named(train, capsys):
    sizes = ["topology.collectors=1", "env.num_envs=1", "algorithm.minibatch_size=32", "eval.episodes=24"]
    run = train(*SMALL[1:], *rough("Slow", step=0.01), *sizes, "stop.frames=64")
    shares = run.result["time_shares"]
    assert shares["evaluation"] / shares["env"] == pytest.approx(24 * 8 / 64, rel=0.5)
    assert any("share/env" in row for row in run.metrics)
    assert "eval.background=true" in advice(shares, "inline", 1, False)[-1]
    assert main(["status", str(run.path)]) == 0 and "Time: env" in capsys.readouterr().out


def test_what_collectors_do_not_explain_is_waiting():
    spent = {"collecting": 6, "env": 2, "acting": 1, "starting": 2, "learning": 4, "waiting": 1, "evaluating": 1}
    shares = {"env": 0.2, "acting": 0.1, "learning": 0.4, "waiting": 0.2, "evaluation": 0.1, "checkpointing": 0}
    assert time_shares(spent) == shares
