"""Hydra's composition: groups from the dataclasses, experiments from YAML, and overrides on top."""

import copy
import dataclasses
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlexp.cli.overrides import PARSER, apply, explain
from rlexp.cli.yaml_files import YamlFiles, load_imports
from rlexp.config.building import OPTIONS, build_config
from rlexp.config.schema import Config
from rlexp.core.errors import ConfigError, suggest
from rlexp.core.importing import missing_extra

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # in a wheel, or a checkout
NO_OPTUNA = str(missing_extra("optuna", "A search"))


class Composer(ConfigLoaderImpl):
    """Composes configs without Hydra's global instance, so that `rlexp.train` works inside another Hydra program."""

    def __init__(self, folders: Sequence[str] = ()) -> None:
        setup_globals()
        if not isinstance(version.getbase(), version.Version):
            version.setbase("1.3")
        store = ConfigStore.instance()
        store.store("rlexp_schema", Config, package="_global_")
        store.store("rlexp", {"_target_": "hydra_plugins.rlexp_launcher.launcher.RoleLauncher"}, "hydra/launcher")
        load_imports([])
        search_path = create_config_search_path(str(CONF))
        for folder in folders:
            _check_folder(Path(folder).expanduser())
            search_path.prepend("command-line", f"file://{Path(folder).expanduser().absolute()}", anchor="schema")
        super().__init__(search_path)
        sources = self.repository.sources
        sources[:] = [YamlFiles(each.provider, each.path) if each.scheme() == "file" else each for each in sources]
        self._composed: dict[tuple[str, ...], DictConfig] = {}

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        config = self.compose([*master_config.hydra.overrides.hydra, *sweep_overrides])
        OmegaConf.copy_cache(master_config, config)  # so that ${now:...} is one time for a whole sweep
        return config

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """Compose the config for overrides that `normalize` has returned. None of them may be a sweep."""
        choices, values = {}, []
        self._import_first(overrides)
        for line in overrides:
            override = PARSER.parse_override(line)
            key = override.key_or_group
            if override.is_hydra_override() or self.repository.group_exists(key):
                choices[key] = self._choice(key, override.value(), line)
            else:
                values.append(override)
        if "algorithm" in choices and "experiment" in choices:
            self._refuse_foreign_tuning(choices)
        config = copy.deepcopy(self._compose(list(choices.values())))
        for override in values:
            apply(config, override)
        return config

    def _import_first(self, overrides: Sequence[str]) -> None:
        """Import the user's modules before any option is looked up, since they may register more options."""
        for override in map(PARSER.parse_override, overrides):
            if override.key_or_group == "imports" and isinstance(modules := override.value(), list):
                load_imports(modules)
        for line in overrides:
            if line.startswith("experiment="):
                with suppress(ConfigError):  # this read is only for the file's imports; errors come again later
                    self._compose([self._choice("experiment", PARSER.parse_override(line).value(), line)])

    def _choice(self, key: str, value: Any, line: str) -> str:
        if key.startswith("hydra."):
            return f"++{line.lstrip('+')}"
        options = self.get_group_options(key)
        if not (key == "experiment" and value is None) and not self.repository.config_exists(f"{key}/{value}"):
            hint = suggest(str(value), options, f"{key}=")
            if key == "env" and "-v" in str(value):
                hint = f"For a Gymnasium id, say env.id={value}"
            elif key == "algorithm" and not hint.startswith("Did"):
                hint += " For your own, add imports=[ITS_MODULE]."
            elif (key, value) == ("hydra/sweeper", "optuna"):
                hint = NO_OPTUNA
            elif key == "experiment" and not hint.startswith("Did"):
                hint += " For your own, add --config-dir FOLDER, which holds experiment/NAME.yaml."
            raise ConfigError(f"There is no {key} called {value}. {hint}")
        if value is None:
            return "~experiment"
        return line if key in (*OPTIONS, "experiment") or key.startswith("hydra/") else f"+{line}"

    def _compose(self, choices: list[str]) -> DictConfig:
        if tuple(choices) not in self._composed:
            try:
                with warnings.catch_warnings(action="ignore"):  # Hydra warns about the place of _self_
                    self._composed[tuple(choices)] = self.load_configuration("config", choices, RunMode.RUN)
            except MissingConfigException as error:
                group, _, name = str(error.missing_cfg_file).rpartition("/")
                hint = NO_OPTUNA if name == "optuna" else suggest(name, error.options or [], f"{group}: ")
                raise ConfigError(f"{str(error).splitlines()[0]}. {hint}") from error
            except HydraException as error:
                cause = error.__cause__ or error.__context__
                if isinstance(cause, OmegaConfBaseException):
                    where = str(error).partition(":")[0] if str(error).startswith("In '") else "In the config"
                    raise explain(cause, where) from error
                raise ConfigError(str(error)) from error
        return self._composed[tuple(choices)]

    def _refuse_foreign_tuning(self, choices: dict[str, str]) -> None:
        algorithm, experiment = choices["algorithm"], choices["experiment"]
        try:
            tuned = self._compose([experiment]).algorithm
        except ConfigError:  # the experiment needs the algorithm that was named
            return
        defaults = dataclasses.asdict(OPTIONS["algorithm"][tuned.name]())
        if OmegaConf.to_container(tuned) != defaults and tuned.name != self._compose([algorithm]).algorithm.name:
            raise ConfigError(
                f"{experiment} is tuned for {tuned.name}, and {algorithm} would take over that tuning. Choose an "
                f"experiment made for it (--help lists them), or leave the experiment out: {algorithm} env.id=ID"
            )


def _check_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise ConfigError(f"--config-dir {folder} is not a folder. Name the one that holds experiment/NAME.yaml.")
    for file in [*folder.glob("*/*.yaml"), *folder.glob("*/*.yml")]:
        group, built_in = file.parent.name, CONF / file.parent.name / f"{file.stem}.yaml"
        if file.stem in OPTIONS.get(group, ()) or (built_in.exists() and not built_in.samefile(file)):
            raise ConfigError(
                f"{file} has the name of a built-in {group}, so one of the two would be ignored. Rename it."
            )


def to_config(composed: DictConfig) -> Config:
    """Resolve interpolations, and check each value against its field's rules."""
    values = {}
    try:
        for key in composed:
            if key != "hydra" and OmegaConf.is_config(composed[key]):
                values[str(key)] = OmegaConf.to_container(composed[key], resolve=True, throw_on_missing=True)
            elif key != "hydra":
                values[str(key)] = composed[key]
    except OmegaConfBaseException as error:
        raise explain(error, "A value cannot be resolved (for a literal ${, write \\${)") from error
    for group in OPTIONS:
        if values[group]["name"] != OmegaConf.get_type(composed[group]).name:  # type: ignore[index,call-overload,union-attr]
            raise ConfigError(f"{group}.name cannot be set. Under `defaults:`, write `- override /{group}: OPTION`")
    config = build_config(values)
    experiment = OmegaConf.select(composed, "hydra.runtime.choices.experiment")
    config.name = config.name or experiment or f"{config.algorithm.name}-{config.env.id.rpartition(':')[2]}"
    return config
