import gymnasium
import numpy as np
import pytest
import safetensors.torch
import torch

from rlexp.algorithms.replay import Replay
from rlexp.core.spaces import Spaces
from rlexp.run import replay_file


@pytest.mark.parametrize("readers", [1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_a_wrapped_replay_comes_back_in_order_in_small_pieces(tmp_path, monkeypatch, dtype, readers):
    monkeypatch.setattr(replay_file, "MOST_BYTES", 4000)
    spaces = Spaces(gymnasium.spaces.Box(0, 255, (2, 8, 8), dtype), gymnasium.spaces.Discrete(2))
    rng, replay = np.random.default_rng(0), Replay(100, spaces)
    frames = rng.integers(256, size=(30, 64)).astype(dtype)[rng.integers(30, size=132)]
    rows = {
        "observation": np.hstack([frames[:-2], frames[1:-1]]),
        "next_observation": np.hstack([frames[1:-1], frames[2:]]),
    }
    rows |= {"action": np.arange(130) % 2, "reward": np.arange(130.0), "discount": np.ones(130)}
    for first in (0, 65):
        replay.add({key: value[first : first + 65] for key, value in rows.items()})
    replay_file.write_replay(path := tmp_path / "replay", replay.rows())
    assert int(safetensors.torch.load_file(path)["oldest"]) == 30
    for reader in range(readers):
        restored, pieces = Replay(100, spaces), list(replay_file.read_replay(path, reader, readers))
        assert len(pieces) > 1
        for piece in pieces:
            restored.add(piece)
        for key, value in restored[np.arange(restored.size)].items():
            assert value.tolist() == rows[key][30 + reader :: readers].tolist()


def test_a_subclasss_own_tensors_are_stored_as_the_library_would(tmp_path):
    tensors = {"a": torch.arange(6).view(2, 3).T, "b": torch.ones(3, dtype=torch.bfloat16), "c": torch.ones(0, 2) > 0}
    replay_file.write_replay(tmp_path / "replay", tensors)
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "replay"), tensors)
