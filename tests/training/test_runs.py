"""Stopping, seeding, resuming and what a run leaves in its folder."""

import stat

import pytest
import yaml
from safetensors.numpy import load_file

import rlexp
from rlexp.cli.main import main
from tests.support import SMALL, tiny, wrapped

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
    """Each batch has a row, so the rows show that it stopped at the first chance."""
    run = train(*SMALL, "algorithm.rollout_length=64", "stop.seconds=1", "eval.every_frames=null")
    *earlier, last = [row for row in run.metrics if "kl" in row]
    assert run.result["stop_reason"] == "stop.seconds" and run.result["seconds"] >= 1
    assert (
        all(row["seconds"] < 1 for row in earlier[:-2])
        and last["frames"] == run.result["frames"] == run.checkpoints[-1]
    )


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
    assert [row["lr"] for row in run.metrics if "lr" in row][-1] == pytest.approx(1e-3 * (1 - 896 / 2048))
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
    assert (config["schedule_frames"], run.metrics[-2]["lr"]) == (512, 0.1)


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
    assert "diverged" in run.result["error"] and "first in loss/critic" in run.result["error"]
    assert abs(rlexp.load_policy(run.path).act([1, 0, 0])) <= 2


def test_an_optimiser_that_overflows_under_finite_weights_is_not_saved(train):
    """A squared gradient of infinity stops a weight for good, which would look like a plateau."""
    huge = wrapped("Scaled", factor=1e18)
    run = train(*SAC, "env=gym", huge, "stop.frames=2000", "checkpoint.every_frames=128", status="failed")
    assert "diverged" in run.result["error"] and run.checkpoints == [128, 256]


def test_a_replay_that_cannot_fit_is_refused(train, tmp_path):
    with pytest.raises(rlexp.ConfigError, match=r"needs at least 5,327\.\d\d GB.*Lower algorithm\.replay_capacity"):
        train(*SAC, "algorithm.replay_capacity=2e9", "stop.frames=1e12", "env=gym", "env.id=Humanoid-v5")
    on_slurm = ["launcher=slurm", "launcher.dry_run=true", "launcher.learner.mem_gb=1", "stop.frames=1e9"]
    with pytest.raises(rlexp.ConfigError, match=r"raise launcher\.learner\.mem_gb"):
        train(*SAC, *on_slurm, "algorithm.replay_capacity=2e7")
    train(*SAC, *on_slurm, "algorithm.replay_capacity=1e7", status="planned")
    assert not (tmp_path / "run").exists()
