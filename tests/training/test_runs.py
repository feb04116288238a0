"""Stopping, seeding, resuming and what a run leaves in its folder."""

import json
import stat

import pytest
import yaml
from safetensors.numpy import load_file

import rlexp
from rlexp.cli.main import main
from tests.support import SMALL, tiny

SAC = ["algorithm=sac", "env=pendulum", "algorithm.hidden=[8]", "algorithm.warmup_frames=256", "eval.episodes=1"]
SAC += ["algorithm.updates_per_frame=0.125", "algorithm.batch_size=16"]


def test_the_run_directory(train):
    run = train(*SMALL, "stop.frames=2000", "eval.every_frames=1000", "checkpoint.every_frames=500")
    assert run.result.keys() > {"status", "frames", "episodes", "updates", "eval_return", "seconds", "fps", "restarts"}
    assert (run.result["objective"], run.result["objective_source"]) == (run.result["eval_return"], "final_evaluation")
    assert (run.result["frames"], run.result["updates"], run.checkpoints) == (2048, 16, [1536, 2048])
    keys = {key for row in run.metrics for key in row}
    assert {"train/return", "eval/return", "perf/fps", "policy_lag", "collectors", "loss/value", "kl"} <= keys
    run.assert_one_curve()
    assert yaml.safe_load((run.path / "config.yaml").read_text())["schedule_frames"] == 2000
    assert "torch" in run.json("provenance")["versions"] and "stop.frames=2000" in run.json("provenance")["command"]
    assert (run.path / "curve.png").read_bytes().startswith(b"\x89PNG")
    token = run.path / "token"
    assert stat.S_IMODE(token.stat().st_mode) == 0o600
    assert [file for file in run.path.rglob("*") if file.is_file() and token.read_bytes() in file.read_bytes()] == [
        token
    ]


@pytest.mark.parametrize("algorithm", [SMALL, SAC], ids=["ppo", "sac"])
def test_a_seed_gives_one_result_in_inline_and_in_sync(train, algorithm):
    def weights(into, *overrides):
        return train(*algorithm, "stop.frames=1500", *overrides, into=into).weights()

    first = weights("a")
    assert weights("again") == first
    assert weights("sync", "topology=sync") == first
    assert weights("other", "seed=1") != first


def test_evaluating_does_not_change_training(train):
    often = train(*SMALL, "stop.frames=1000", "eval.every_frames=200", into="often")
    assert often.weights() == train(*SMALL, "stop.frames=1000", "eval.every_frames=null").weights()


def test_stopping_on_episodes(train):
    run = train(*SMALL, *tiny("Cue"), "env=gym", "stop.episodes=600")
    assert run.result["episodes"] == run.result["frames"] == 768


def test_stopping_on_seconds(train):
    run = train(*SMALL, "stop.frames=null", "stop.seconds=0.5")
    assert run.result["seconds"] >= 0.5 and run.result["frames"]


def test_stopping_on_a_return_reports_fresh_episodes(train):
    run = train(*SMALL, "algorithm.lr=3e-3", "stop.eval_return=60", "eval.every_frames=500", "eval.episodes=9")
    *earlier, last = [row["eval/return"] for row in run.metrics if "eval/return" in row]
    assert last >= 60 > max(earlier, default=0)
    assert run.result["eval_return"] == run.metrics[-1]["eval/final_return"] != last


def test_extending_keeps_counters_replay_and_the_schedule(train):
    run = train(*SAC, "stop.frames=512", "algorithm.lr_schedule=linear", "schedule_frames=2048")
    before = load_file(run.path / "checkpoints/512/replay-0.safetensors")["reward"]
    assert main(["resume", str(run.path), "stop.frames=1024"]) == 0
    assert (run.result["frames"], run.result["updates"], run.result["restarts"]) == (1024, (1024 - 256) // 8, 1)
    after = load_file(run.path / "checkpoints/1024/replay-0.safetensors")["reward"]
    assert len(after) == 1024 and after[:512].tolist() == before.tolist() != after[512:].tolist()
    assert [row["lr"] for row in run.metrics if "lr" in row][-1] == pytest.approx(3e-4 * (1 - 896 / 2048))
    run.assert_one_curve()


def test_the_same_command_carries_on_and_another_is_refused(train, capsys):
    run = train(*SMALL, "stop.frames=256", "name=a \\${b}")
    finished = run.result
    assert train(*SMALL, "stop.frames=256").result == finished
    for change in ("seed=1", "algorithm.hidden=[8]", "algorithm.lr=0.1", "env=pendulum"):
        with pytest.raises(rlexp.ConfigError, match="another run_dir"):
            train(*SMALL, "stop.frames=512", change)
    assert main(["resume", str(run.path), "algorithm.hidden=[8]"]) == 2
    assert run.result == finished
    assert main(["resume", str(run.path), "stop.frames=512", "algorithm.lr=0.1"]) == 0
    assert "a ${b}: ppo" in capsys.readouterr().out
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    assert (config["schedule_frames"], run.metrics[-2]["lr"]) == (256, 0.1)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(train):
    run = train(*SMALL, "stop.frames=1024", "checkpoint.every_frames=512")
    state = run.path / "checkpoints/1024/state.safetensors"
    state.write_bytes(state.read_bytes()[:-1] + b"!")
    train(*SMALL, "stop.frames=1536")
    assert "damaged" in run.events and "Resuming at 512" in run.events
    discarded = [json.loads(line)["frames"] for line in (run.path / "metrics.discarded.jsonl").read_text().splitlines()]
    assert set(discarded) == {1024}
    run.assert_one_curve()


def test_init_from_takes_weights_and_nothing_else(train):
    first = train(*SMALL, "stop.frames=1024", into="first")
    second = train(*SMALL, "stop.frames=256", "seed=1", "algorithm.lr=1e-30", f"init_from={first.path}")
    for name, value in first.weights().items():
        assert name.startswith("normalizer") or second.weights()[name] == value
    assert (second.result["frames"], second.weights()["normalizer/count"]) == (256, 1024 + 256)
    for change, fix in [("algorithm.activation=relu", "algorithm.activation"), ("env=pendulum", "Discrete")]:
        with pytest.raises(rlexp.ConfigError, match=fix):
            train(*SMALL, change, f"init_from={first.path}", into="third")


def test_divergence_fails_the_run_and_is_not_saved(train):
    run = train(*SAC, "algorithm.lr=1e30", "stop.frames=2000", "checkpoint.every_frames=128", status="failed")
    assert "diverged" in run.result["error"]
    assert abs(rlexp.load_policy(run.path).act([1, 0, 0])) <= 2
