import shutil
import sys

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import SMALL


def test_its_own_reader_gives_the_record_once_after_a_resume_from_an_earlier_checkpoint(train):
    overrides = [*SMALL, "logger=tensorboard", "checkpoint.every_frames=2048", "eval.every_frames=1024"]
    run = train(*overrides, "stop.frames=4096")
    shutil.rmtree(run.path / "checkpoints/4096")  # as after a crash
    train(*overrides, "stop.frames=6144")
    reader = EventAccumulator(str(run.path / "tensorboard"), {"scalars": 0}, purge_orphaned_data=False).Reload()
    keys = {key for row in run.metrics for key in row} - {"frames"}
    assert set(reader.Tags()["scalars"]) == keys > {"train/return", "eval/return", "eval/final_return", "loss/value"}
    for key in keys:
        logged = {row["frames"]: float(np.float32(row[key])) for row in run.metrics if key in row}
        assert [(each.step, each.value) for each in reader.Scalars(key)] == list(logged.items())
    assert "tensorflow" not in sys.modules and not (run.path / "wandb").exists()
