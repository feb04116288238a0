"""`search.json`. It holds every decision, and is written before any is carried out, so a search may be killed."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlexp.core.errors import ConfigError
from rlexp.run.directory import TRIALS, RunDirectory
from rlexp.run.files import read_json, write_json
from rlexp.run.manifest import FORMAT
from rlexp.search.halving import Trial

UNTUNED = "untuned"


@dataclass
class Journal:
    home: RunDirectory
    arguments: list[str]
    """Those of the latest `rlexp tune`, which `rlexp resume` repeats in the folder `cwd`."""
    cwd: str
    setting: dict[str, Any]
    """The untuned config, as a run would store it."""
    ranges: dict[str, str]
    rungs: list[int]
    """The frames at which trials are compared. The last is a whole run's."""
    planned: int
    """How many trials it is to have."""
    seeds: int
    trials: list[Trial] = field(default_factory=list)
    finalists: dict[str, list[str]] = field(default_factory=dict)
    """The settings that are trained on fresh seeds, each with its overrides."""
    importances: dict[str, float] = field(default_factory=dict)
    format: int = FORMAT

    @classmethod
    def read(cls, home: RunDirectory) -> "Journal | None":
        if not home.search.exists():
            return None
        if not (stored := read_json(home.search)):
            raise ConfigError(f"{home.search} is damaged, so the search cannot go on. Choose another run_dir.")
        if stored["format"] > FORMAT:
            raise ConfigError(f"{home.search} was written by a newer rlexp. Upgrade rlexp.")
        stored["trials"] = [Trial(**each) for each in stored["trials"]]
        return cls(home, **stored)

    def write(self) -> None:
        fields = {each.name: getattr(self, each.name) for each in dataclasses.fields(self) if each.name != "home"}
        write_json(self.home.search, fields | {"trials": [vars(trial) for trial in self.trials]})
        write_json(self.home.places, {"places": [TRIALS, *(f"final/{name}" for name in self.finalists)]})

    def trial_folder(self, trial: Trial) -> Path:
        return self.home.path / TRIALS / str(trial.number)

    def final_folder(self, name: str, number: int) -> Path:
        return self.home.path / "final" / name / str(number)
