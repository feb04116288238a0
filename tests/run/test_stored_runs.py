"""Runs on disk: from the future, damaged, and on a disk that fills."""

import json
import subprocess
from contextlib import suppress

import pytest
import torch

import rlexp
from rlexp.cli.main import main
from rlexp.run.checkpoints import read_state
from tests.support import SMALL, Run, wait_until


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("state.safetensors", lambda data: data[:-1] + b"!"),
        ("state.safetensors", lambda data: data[: len(data) // 2]),
        ("policy.safetensors", lambda data: b""),
        ("manifest.json", lambda data: data[:40]),
        ("manifest.json", lambda data: data.replace(b"sha256", b"sha255")),
    ],
    ids=["changed", "truncated", "emptied", "half a manifest", "a garbled manifest"],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(train, name, damage):
    run = train(*SMALL, "stop.frames=1024", "checkpoint.every_frames=512")
    file = run.path / "checkpoints/1024" / name
    file.write_bytes(damage(file.read_bytes()))
    (run.path / "policy.safetensors").unlink()
    assert rlexp.load_policy(run.path).act([0, 0, 0, 0]) in (0, 1)
    train(*SMALL, "stop.frames=1536")
    assert "damaged" in run.events and "Resuming at 512" in run.events
    discarded = [json.loads(line)["frames"] for line in (run.path / "metrics.discarded.jsonl").read_text().splitlines()]
    assert set(discarded) == {1024}
    run.assert_one_curve()


@pytest.mark.parametrize(("every", "kept"), [(1536, [512, 1536]), (768, [768, 1536])])
def test_pruning_keeps_a_sound_checkpoint_and_not_a_damaged_one(train, every, kept):
    run = train(*SMALL, "stop.frames=1024", "checkpoint.every_frames=512")
    (run.path / "checkpoints/1024/state.safetensors").write_bytes(b"cut")
    train(*SMALL, "stop.frames=1536", f"checkpoint.every_frames={every}")
    assert run.checkpoints == kept


class Vandal:
    def on_checkpoint(self, folder):
        if folder.name == "768":
            (folder / "policy.safetensors").write_bytes(b"")


def test_a_checkpoint_that_is_damaged_while_the_run_goes_on_displaces_no_sound_one(train):
    often = ["checkpoint.every_frames=256", "checkpoint.keep=3", f"callbacks=[{__name__}:Vandal]"]
    assert train(*SMALL, "stop.frames=1024", *often).checkpoints == [256, 512, 1024]


@pytest.mark.parametrize("damaged", ["state.safetensors", "manifest.json", "policy.safetensors"])
def test_init_from_falls_back_from_a_damaged_checkpoint(train, damaged):
    first = train(*SMALL, "stop.frames=1024", "checkpoint.every_frames=512", into="first")
    for file in (first.path / "checkpoints/1024" / damaged, first.path / "policy.safetensors"):
        file.write_bytes(file.read_bytes()[:50])
    frozen = [*SMALL, "stop.frames=256", "seed=1", "algorithm.lr=1e-30"]
    second = train(*frozen, f"init_from={first.path}")
    old, new = read_state(first.path / "checkpoints/512"), read_state(second.path / "checkpoints/256")
    torch.testing.assert_close(new["learner"]["networks"], old["learner"]["networks"])
    assert "Falling back" in second.events
    with pytest.raises(rlexp.ConfigError, match="damaged"):  # there is none before a checkpoint that is named
        train(*frozen, f"init_from={first.path}/checkpoints/1024", into="third")


def test_half_a_line_of_metrics_is_harmless(train):
    run = train(*SMALL, "stop.frames=1024")
    rows = run.metrics
    with (run.path / "metrics.jsonl").open("a") as file:
        file.write('{"frames": 12')
    assert main(["report", str(run.path)]) == 0
    train(*SMALL, "stop.frames=1536")
    lines = (run.path / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line) for line in lines][: len(rows)] == rows
    run.assert_one_curve()


def test_a_format_from_the_future_is_refused_by_name(train, capsys):
    run = train(*SMALL, "stop.frames=256")
    for file in (run.path / "checkpoints/256/manifest.json", run.path / "policy.safetensors"):
        file.write_bytes(file.read_bytes().replace(b'format": 3', b'format": 7').replace(b'at\\": 3', b'at\\": 7'))
    finished = run.result
    assert main(["resume", str(run.path), "stop.frames=512"]) == 2
    assert "has format 7" in capsys.readouterr().err and run.result == finished
    with pytest.raises(rlexp.ConfigError, match="has format 7"):
        rlexp.load_policy(run.path)


def test_a_resume_as_something_else_names_every_key_that_differs(train):
    train(*SMALL, "stop.frames=256")
    with pytest.raises(rlexp.ConfigError) as refusal:
        train(*SMALL, "algorithm.hidden=[8]", "algorithm.activation=relu", "env=pendulum")
    for change in (
        "algorithm.hidden=[64,64], not [8]",
        "algorithm.activation=tanh, not relu",
        "env=cartpole, not pend",
    ):
        assert change in str(refusal.value)


@pytest.mark.cluster
@pytest.mark.parametrize("topology", ["inline", "sync"])
def test_a_full_disk_ends_the_run_and_leaves_the_last_good_checkpoint(shell, tmp_path, topology):
    """On a real file system, whose mounting needs root."""
    (disk := tmp_path / "disk").mkdir()
    run = Run(disk / "run")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "none", disk], check=True, timeout=10)
    try:
        endless = [*SMALL, "stop.frames=1e9", "checkpoint.every_frames=2000", f"topology={topology}", "logger=none"]
        command = shell.start(*endless, run.arg)
        wait_until(lambda: run.checkpoints, "a checkpoint")

        def fill():
            with suppress(OSError), (disk / "other").open("ab", buffering=0) as file:
                while file.write(bytes(4096)):
                    pass
            return command.process.poll() is not None

        wait_until(fill, "the run to end")
        assert "No space left" in command.wait(1) and "Traceback" not in command.output
        shell.assert_nothing_left()
        (disk / "other").unlink()
        frames = run.checkpoints[-1]
        shell.run("resume", run.path, f"stop.frames={frames + 1}", "topology=inline")
        assert f"Resuming at {frames:,}" in run.events and "damaged" not in run.events
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True, timeout=10)
