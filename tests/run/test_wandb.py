"""What the real client writes offline, read back."""

import json
import struct

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from rlexp.cli.main import main
from tests.support import SMALL, Run


def read_pieces(run):
    """The records of each start. A .wandb file is a 7-byte header, then 32 KiB blocks of (crc, length, kind, data)."""
    pieces = []
    for file in sorted(run.path.glob("wandb/offline-run-*/*.wandb")):
        data, at, pending, records = file.read_bytes(), 7, b"", []
        while at + 7 <= len(data):
            if (left := 32768 - at % 32768) < 7:
                at += left
                continue
            _, length, kind = struct.unpack_from("<IHB", data, at)
            pending, at = pending + data[at + 7 : at + 7 + length], at + 7 + length
            if kind in (1, 4):
                records.append(Record.FromString(pending))
                pending = b""
        pieces.append(records)
    return pieces


def of_kind(records, kind):
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def values(items):
    return {".".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_a_run_is_mirrored_and_keeps_its_id_when_resumed(shell, run):
    sac = ["algorithm=sac", "algorithm.hidden=[8]", "algorithm.updates_per_frame=0.01", "algorithm.warmup_frames=0"]
    output = shell.run(
        *sac,
        "topology=inline",
        "stop.frames=1024",
        "eval.episodes=1",
        run.arg,
        WANDB_MODE=None,
        HOME=str(shell.cwd),
        WANDB_API_KEY=None,
        NETRC=None,
    )
    assert output.count("rlexp sync") == 1
    shell.run("resume", run.path, "stop.frames=2048")
    shell.assert_nothing_left()
    first, second = read_pieces(run)
    assert of_kind(first, "run")[0].run_id == of_kind(second, "run")[0].run_id
    assert of_kind(second, "run")[0].resume
    assert not list(run.path.glob("wandb/**/staging/*"))
    assert values(of_kind(first, "run")[0].config.update)["algorithm"]["hidden"] == [8]
    assert any(metric.glob_name == "*" and metric.step_metric == "frames" for metric in of_kind(first, "metric"))
    history = [values(row.item) for row in of_kind(first + second, "history")]
    assert [{key: x for key, x in row.items() if not key.startswith("_")} for row in history] == run.metrics
    files = {entry.path for entry in of_kind(first, "artifact")[0].manifest.contents}
    assert files == {"manifest.json", "policy.safetensors", "state.json", "state.safetensors"}
    token = (run.path / "token").read_bytes()
    assert not any(token in record.SerializeToString() for record in first + second)


@pytest.mark.slow
def test_a_sweep_is_one_group_with_a_run_for_each_point(tmp_path):
    assert main(["-m", *SMALL, "topology=inline", "stop.frames=1", "seed=0,1", "run_dir=my sweep"]) == 0
    runs = [of_kind(read_pieces(Run(tmp_path / "my sweep" / point))[0], "run")[0] for point in "01"]
    assert [run.run_group for run in runs] == ["my sweep"] * 2
    assert runs[0].run_id != runs[1].run_id and runs[1].display_name.endswith("seed=1")
    [summary] = read_pieces(Run(tmp_path / "my sweep"))
    assert of_kind(summary, "run")[0].run_group == "my sweep"
    scores = [Run(tmp_path / "my sweep" / point).result["eval_return"] for point in "01"]
    logged = {key: x for update in of_kind(summary, "summary") for key, x in values(update.update).items()}
    assert logged["best/mean"] == sum(scores) / 2
    assert any(key.startswith("report/table") for key in values(of_kind(summary, "history")[0].item))


def test_training_goes_on_when_wandb_fails(train):
    run = train(*SMALL, "stop.frames=512", "logger=wandb", "logger.project=not/allowed")
    assert "wandb could not start" in run.events
    assert run.metrics[-1]["frames"] == 512
