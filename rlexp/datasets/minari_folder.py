"""Reading and writing a dataset in Minari's format, through the minari library."""

import itertools
import re
import shutil
import uuid
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlexp.config.env_schema import NoEnvConfig
from rlexp.core.columns import Arrays
from rlexp.core.errors import ConfigError, RunError, is_full_disk, tells_of_full_disk
from rlexp.core.importing import require
from rlexp.core.masks import MASK
from rlexp.core.spaces import Spaces, has_choices, holds_mask
from rlexp.datasets.dataset import Dataset

SOME_EPISODES = 20
SPARE_BYTES = 2**18  # for what HDF5 keeps beside an episode's arrays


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

    def _spaces_as_configured(self, config: NoEnvConfig) -> Spaces:
        if config.action_space:
            raise self.refusal("has an action space of its own. Leave out env.action_space")
        if config.action_mask != "auto":
            return self.spaces(bool(config.action_mask))
        observation, action = self._dataset.observation_space, self._dataset.action_space
        with self.reading():
            infos = [episode.infos or {} for episode in itertools.islice(self._dataset.iterate_episodes(), 1)]
        return self.spaces(holds_mask(observation, action) or (has_choices(action) and any(MASK in x for x in infos)))

    def some_observations(self) -> Iterator[tuple[Any, int]]:
        with self.reading():
            for episode in itertools.islice(self._dataset.iterate_episodes(), SOME_EPISODES):
                yield episode.observations, len(episode.rewards) + 1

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
            steps = {"action": spaces.encode_actions(episode.actions, length)}
            steps["reward"] = np.asarray(episode.rewards, np.float32).reshape(length)
            for name, values in inputs.items():
                steps |= {name: values[:-1], f"next_{name}": values[1:]}
            count += length
            yield self.with_endings(steps, episode.terminations, episode.truncations)
        if count != self.steps:
            raise self.refusal(f"is damaged: it holds {count:,} steps, and its metadata.json says {self.steps:,}")

    def _column(self, episode: Any, name: str, spaces: Spaces) -> np.ndarray:
        inside = episode.observations if isinstance(episode.observations, dict) and name == MASK else {}
        if (values := inside.get(name, (episode.infos or {}).get(name))) is None:
            raise self.refusal(
                f"has no {name} in its infos, which the env gives. Record it with its infos, or for masks "
                "say env.action_mask=false"
            )
        if name == MASK and spaces.masks:  # an episode's last one may allow nothing
            return np.array([spaces.masks.read(each, t == len(values) - 1) for t, each in enumerate(values)])
        return np.asarray(values)


def write_dataset(folder: Path, spec: EnvSpec | None, spaces: Spaces, episodes: Iterable[Any], **about: str) -> None:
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
        storage = MinariStorage.new(draft / "data", spaces.observation, spaces.action, spec, jpeg_encoding=False)
        about["dataset_id"] = name if re.search(r"-v\d+$", name) else f"{name}-v0"
        storage.update_metadata({**about, "minari_version": minari.__version__})
        storage.update_episodes(EpisodeBuffer(**each) for each in episodes if _require_room(draft, each))
        draft.replace(folder)
    except (OSError, RuntimeError) as error:
        if is_full_disk(error) or tells_of_full_disk(str(error)):
            raise RunError(f"Cannot write {folder}: there is no room. Make some, or name another --out.") from error
        if isinstance(error, OSError):
            raise ConfigError(f"Cannot write {folder}: {error}. Name another folder with --out.") from error
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _require_room(draft: Path, episode: dict[str, Any]) -> bool:
    """Try a write as large as the episode's, and as far into a file. HDF5 may crash when one of its own fails."""
    held = sum(file.stat().st_size for file in (draft / "data").iterdir())
    with (draft / "trial").open("wb") as file:
        file.seek(held)
        file.write(bytes(_size(episode) + SPARE_BYTES))
    (draft / "trial").unlink()
    return True


def _size(value: Any) -> int:
    if isinstance(value, dict | tuple):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return np.asarray(value).nbytes
