"""Reading and writing a dataset in Minari's format, through the minari library."""

import re
import shutil
import uuid
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rlexp.core.columns import Arrays
from rlexp.core.errors import ConfigError
from rlexp.core.importing import require
from rlexp.core.masks import MASK
from rlexp.core.spaces import Spaces
from rlexp.datasets.dataset import Dataset, policy_actions, with_endings


class MinariFolder(Dataset):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        places = [path / "data", path.parent if path.is_file() else path]
        if not (data := next((each for each in places if (each / "metadata.json").is_file()), None)):
            raise self.refusal("has no data/metadata.json. Name a dataset's own folder, or an .npz file")
        require("datasets", "A Minari dataset", "minari", "h5py", "pyarrow")
        import minari

        with self.reading(), warnings.catch_warnings(action="ignore"):
            self._dataset = minari.MinariDataset(data)
            self.steps = int(self._dataset.total_steps)

    def spaces(self, masked: bool = False) -> Spaces:
        return Spaces(self._dataset.observation_space, self._dataset.action_space, masked=masked)

    def check_fit(self, spaces: Spaces) -> None:
        own = self.spaces(masked=bool(spaces.masks and self.spaces().choices))
        if not own.fits(spaces):
            spec = self._dataset.env_spec
            fix = f"It was recorded in env.id={spec.id}" if spec else "Use the env that it was recorded in"
            raise self.refusal(f"has {own}, but the env has {spaces}. {fix}, with the same wrappers")

    def _pieces(self, spaces: Spaces) -> Iterator[Arrays]:
        count = 0
        for episode in self._dataset.iterate_episodes():
            if not (length := len(episode.rewards)):
                continue
            inputs = {"observation": spaces.layout.encode_batch(episode.observations, length + 1)}
            for column in spaces.columns:
                inputs[column.name] = self._column(episode, column.name, spaces).astype(column.dtype)
            steps = {"action": policy_actions(spaces, episode.actions, length)}
            steps["reward"] = np.asarray(episode.rewards, np.float32).reshape(length)
            for name, values in inputs.items():
                steps |= {name: values[:-1], f"next_{name}": values[1:]}
            count += length
            yield with_endings(steps, episode.terminations, episode.truncations)
        if count != self.steps:
            raise self.refusal(f"is damaged: it holds {count:,} steps, and its metadata.json says {self.steps:,}")

    def _column(self, episode: Any, name: str, spaces: Spaces) -> np.ndarray:
        inside = episode.observations if isinstance(episode.observations, dict) and name == MASK else {}
        if (values := inside.get(name, (episode.infos or {}).get(name))) is None:
            raise self.refusal(f"has no {name} in its infos, which the env gives. Record it with its infos")
        if name == MASK and spaces.masks:  # an episode's last one may allow nothing
            return np.array([spaces.masks.read(each, t == len(values) - 1) for t, each in enumerate(values)])
        return np.asarray(values)


def write_dataset(
    folder: Path, env: gymnasium.Env[Any, Any], spaces: Spaces, episodes: Iterable[Any], **about: str
) -> None:
    """`episodes` are the fields of Minari's EpisodeBuffer. The folder appears only once it is complete."""
    require("datasets", "rlexp record", "minari", "h5py")
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    name = re.sub(r"[^-\w]+", "_", folder.name, flags=re.ASCII)
    draft = folder.with_name(f".draft-{uuid.uuid4().hex[:8]}")
    try:
        draft.mkdir()
        # JPEG, Minari's default for images, would change the pixels.
        storage = MinariStorage.new(draft / "data", spaces.observation, spaces.action, _spec(env), jpeg_encoding=False)
        about["dataset_id"] = name if re.search(r"-v\d+$", name) else f"{name}-v0"
        storage.update_metadata({**about, "minari_version": minari.__version__})
        storage.update_episodes(EpisodeBuffer(**episode) for episode in episodes)
        draft.replace(folder)
    except OSError as error:
        raise ConfigError(f"Cannot write {folder}: {error}. Name another folder with --out.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _spec(env: gymnasium.Env[Any, Any]) -> Any:
    """What Minari makes the env again from. An env that was not registered has none that can be stored."""
    try:
        return env.spec if env.spec and env.spec.to_json() else None
    except (TypeError, ValueError):
        return None
