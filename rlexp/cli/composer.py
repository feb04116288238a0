"""Hydra's composition: groups from the dataclasses, experiments from YAML, and overrides on top."""

import copy
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra._internal.defaults_list import DefaultsList
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlexp.cli.hydra_options import store_hydra_options
from rlexp.cli.overrides import PARSER, apply, explain, first_value, normalize
from rlexp.cli.primary_config import PRIMARY, OwnFiles, PrimaryConfig
from rlexp.cli.resolving import convert_whole_numbers, resolving
from rlexp.cli.simulator_defaults import derive_defaults, offering_defaults
from rlexp.cli.yaml_files import YamlFiles, load_imports
from rlexp.config.env_schema import SimulatorConfig
from rlexp.config.references import escape
from rlexp.config.schema import Config
from rlexp.core.errors import ConfigError, suggest
from rlexp.experiment.building import OPTIONS

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # in a wheel, or a checkout


class Composer(ConfigLoaderImpl):
    """Composes configs without Hydra's global instance, so that `rlexp.train` works inside another Hydra program."""

    def __init__(self, folders: Sequence[str] = (), path: str | None = None, name: str | None = None) -> None:
        """The arguments are those of `--config-dir`, `--config-path` and `--config-name`."""
        setup_globals()
        if not isinstance(version.getbase(), version.Version):
            version.setbase("1.3")
        ConfigStore.instance().store("rlexp_schema", Config, package="_global_")
        load_imports([])
        search_path = create_config_search_path(str(CONF))
        store_hydra_options()  # after that has loaded Hydra's plugins, one of which may use the same names
        home, name = _find_primary(path, name, folders)
        for folder in [*folders, *([str(home)] if home else [])]:
            _check_folder(Path(folder).expanduser())
            search_path.prepend("command-line", f"file://{Path(folder).expanduser().absolute()}", anchor="schema")
        super().__init__(search_path)
        sources = self.repository.sources
        sources[:] = [YamlFiles(each.provider, each.path) if each.scheme() == "file" else each for each in sources]
        main = next(i for i, each in enumerate(sources) if each.provider == "main")
        place = sources[main].path
        theirs = [each for each in sources if each.provider == "command-line"]
        shipped = PrimaryConfig("main", place, home, name) if home else OwnFiles("main", place)
        shipped.yields_to = theirs
        sources[main] = self._shipped = shipped
        self._composed: dict[tuple[str, ...], DictConfig] = {}

    def load_configuration(self, config_name: str | None, overrides: list[str], *_: Any, **__: Any) -> DictConfig:
        """How Hydra's own commands, such as `--cfg` and tab completion, get a config. Of a sweep, the first."""
        parsed = [PARSER.parse_override(normalize(each, sweeping=True)) for each in overrides]
        with resolving(config := self.compose([line for each in parsed if (line := first_value(each))])):
            convert_whole_numbers(config)
        return config

    def compute_defaults_list(self, config_name: str | None, overrides: list[str], run_mode: RunMode) -> DefaultsList:
        return super().compute_defaults_list(PRIMARY, list(self._split(overrides)[0].values()), run_mode)

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        hydras: Any = OmegaConf.to_container(master_config.hydra.overrides.hydra)  # unresolved: each point has its own
        config = self.compose([*hydras, *sweep_overrides])
        OmegaConf.copy_cache(master_config, config)  # so that ${now:...} is one time for a whole sweep
        return config

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """Compose the config for overrides that `normalize` has returned. None of them may be a sweep."""
        choices, values = self._split(overrides)
        try:
            config = copy.deepcopy(self._compose(list(choices.values())))
        except ConfigError as error:
            self._refuse_foreign_tuning(choices, error)
            raise
        for override in values:
            apply(config, override)
        _add_module_of_algorithm(config)
        if _has_simulator(config):
            with resolving(config):
                convert_whole_numbers(config)
                derive_defaults(config)
        _describe_job(config, [each for each in map(PARSER.parse_override, overrides) if not each.is_hydra_override()])
        if config._get_node("name")._is_none():  # type: ignore[union-attr]
            with suppress(OmegaConfBaseException):  # `to_config` explains it
                own = f"{config.algorithm.name}-{config.env.id.rpartition(':')[2]}"
                config.name = escape(config.hydra.runtime.choices.get("experiment") or own)
        return config

    def _split(self, overrides: Sequence[str]) -> tuple[dict[str, str], list[Override]]:
        """The overrides that Hydra applies, by their key, and those that set one of rlexp's values."""
        choices = {}
        values = []
        self._import_first(overrides)
        for line in overrides:
            override = PARSER.parse_override(line)
            key = override.key_or_group
            if override.is_hydra_override() or self.repository.group_exists(key):
                choices[key] = self._choice(key, override.value(), line)
            else:
                values.append(override)
        return choices, values

    def _import_first(self, overrides: Sequence[str]) -> None:
        """Import the user's modules before any option is looked up, since they may register more options."""
        self.repository.load_config(f"{PRIMARY}.yaml")
        for override in map(PARSER.parse_override, overrides):
            if override.key_or_group == "imports" and isinstance(modules := override.value(), list):
                load_imports(modules)
        for line in overrides:
            if line.startswith("experiment="):
                with suppress(ConfigError):  # this read is only for the file's imports; errors come again later
                    self._compose([self._choice("experiment", PARSER.parse_override(line).value(), line)])
        for line in overrides:
            name = line.removeprefix("algorithm=")
            if name.isidentifier() and name not in OPTIONS["algorithm"] and Path(f"{name}.py").is_file():
                load_imports([name])

    def _choice(self, key: str, value: Any, line: str) -> str:
        if key.startswith("hydra."):
            return f"++{line.lstrip('+')}"
        if not (key == "experiment" and value is None) and not self.repository.config_exists(f"{key}/{value}"):
            hint = suggest(str(value), self.get_group_options(key), f"{key}=")
            if key == "env" and "-v" in str(value):
                hint = f"For a Gymnasium id, say env.id={value}"
            elif key == "algorithm" and not hint.startswith("Did"):
                hint += " For your own, add imports=[ITS_MODULE], or give its file here the same name."
            elif key == "experiment" and not hint.startswith("Did"):
                hint += " For your own, add --config-dir FOLDER, which holds experiment/NAME.yaml."
            raise ConfigError(f"There is no {key} called {value}. {hint}")
        if value is None:
            return "~experiment"
        is_listed = key in (*OPTIONS, "experiment") or key.startswith("hydra/")
        return line if is_listed or key in self._listed_groups() else f"+{line}"

    def _listed_groups(self) -> set[str]:
        primary = self.repository.load_config(f"{PRIMARY}.yaml")
        return {getattr(each, "group", "") for each in primary.defaults_list or ()} if primary else set()

    def _compose(self, choices: list[str]) -> DictConfig:
        if tuple(choices) not in self._composed:
            try:
                with warnings.catch_warnings(action="ignore"):  # Hydra warns about the place of _self_
                    self._composed[tuple(choices)] = self._load(choices)
            except MissingConfigException as error:
                group, _, name = str(error.missing_cfg_file).rpartition("/")
                hint = suggest(name, error.options or [], f"{group}: ")
                raise ConfigError(f"{str(error).splitlines()[0]}. {hint}") from error
            except HydraException as error:
                cause = error.__cause__ or error.__context__
                if isinstance(cause, OmegaConfBaseException):
                    where = str(error).partition(":")[0] if str(error).startswith("In '") else "In the config"
                    raise explain(cause, where) from error
                raise ConfigError(str(error)) from error
        return self._composed[tuple(choices)]

    def _load(self, choices: list[str]) -> DictConfig:
        """Only composing tells which env the choices lead to. A simulator's defaults take a second pass."""
        config = super().load_configuration(PRIMARY, choices, RunMode.RUN)
        if not _has_simulator(config):
            return config
        try:
            with offering_defaults(OmegaConf.get_type(config.algorithm)) as name:
                self._shipped.simulator_defaults = name
                return super().load_configuration(PRIMARY, choices, RunMode.RUN)
        finally:
            self._shipped.simulator_defaults = None

    def _refuse_foreign_tuning(self, choices: dict[str, str], error: ConfigError) -> None:
        """Explain `error` if the experiment sets a key that only its own algorithm has."""
        algorithm, experiment = choices.get("algorithm"), choices.get("experiment")
        if not (algorithm and experiment and (key := re.search(r"There is no key (algorithm\.\w+)", str(error)))):
            return
        try:
            tuned = self._compose([experiment]).algorithm
        except ConfigError:
            return
        raise ConfigError(
            f"{experiment} is tuned for {tuned.name}: it sets {key[1]}, which {algorithm} does not have. Choose an "
            f"experiment made for it (--help lists them), or leave the experiment out: {algorithm} env.id=ID"
        ) from error


def _find_primary(path: str | None, name: str | None, folders: Sequence[str]) -> tuple[Path | None, str]:
    """The folder and the name of the user's primary config. The folder is None if there is none."""
    if path is None and name is None:
        return None, PRIMARY
    places = [path] if path else [*folders, ".", "conf"]
    files = [Path(place).expanduser().absolute() / Path(name or PRIMARY).expanduser() for place in places]
    file = next((each for each in files if YamlFiles("", str(each.parent)).is_config(each.name)), files[0])
    if not file.parent.is_dir():
        raise ConfigError(f"{file.parent} is not a folder. --config-path names the one that holds {file.name}.")
    return file.parent, file.name


def _has_simulator(config: DictConfig) -> bool:
    return issubclass(OmegaConf.get_type(config.env) or object, SimulatorConfig)


def _add_module_of_algorithm(config: DictConfig) -> None:
    """Jobs must import it, however this process came to."""
    module = OmegaConf.get_type(config.algorithm).__module__
    if not module.startswith(("rlexp.", "builtins")) and module not in config.imports:
        config.imports = [*config.imports, module]


def _describe_job(config: DictConfig, overrides: list[Override]) -> None:
    """Complete what Hydra knows of the command, since it has applied only the choices of groups."""
    job = config.hydra.job
    spelling = config.hydra.job.config.override_dirname
    job.name = "rlexp"
    job.num = 0
    job.id = "0"
    config.hydra.overrides.task = escape([each.input_line for each in overrides])
    left_out = [*spelling.exclude_keys, "run_dir"]
    job.override_dirname = escape(get_overrides_dirname(overrides, left_out, spelling.item_sep, spelling.kv_sep))


def _check_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise ConfigError(f"--config-dir {folder} is not a folder. Name the one that holds experiment/NAME.yaml.")
    for file in [*folder.glob("*/*.yaml"), *folder.glob("*/*.yml")]:
        group = file.parent.name
        if file.stem in OPTIONS.get(group, ()):
            raise ConfigError(
                f"{file} has the name of a built-in {group}, so one of the two would be ignored. Rename it."
            )
