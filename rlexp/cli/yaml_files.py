"""Reading the user's YAML files. Hydra's own reader would silently misread some common mistakes."""

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlexp.cli.overrides import whole_numbers, why_not_used
from rlexp.config.building import OPTIONS
from rlexp.config.fields import flatten
from rlexp.core.errors import ConfigError
from rlexp.core.importing import import_user_code

HEADINGS = (*OPTIONS, "stop", "eval", "checkpoint", "ensemble", "agents", "vars", "defaults")
_STORED: dict[tuple[str, str], type] = {}


def load_imports(modules: list[str]) -> None:
    """Import the user's modules, and register with Hydra every option that they have added."""
    import_user_code(modules, [os.getcwd()])
    for group, options in OPTIONS.items():
        for name, cls in options.items():
            if _STORED.get((group, name)) is not cls:
                ConfigStore.instance().store(name, cls, group)
                _STORED[group, name] = cls


class YamlFiles(FileConfigSource):
    # The user's folders. Their experiments win, so that a new built-in one never takes a name that is in use.
    yields_to: Sequence[ConfigSource] = ()

    def _files(self, config_path: str) -> list[Path]:
        stem = re.sub(r"\.ya?ml$", "", config_path)
        return [path for ending in (".yaml", ".yml") if (path := Path(self.path, stem + ending)).is_file()]

    def is_config(self, config_path: str) -> bool:
        if config_path.startswith("experiment/") and any(each.is_config(config_path) for each in self.yields_to):
            return False
        return bool(self._files(config_path))

    def load_config(self, config_path: str) -> ConfigResult:
        path, *twins = self._files(config_path)
        if twins:
            raise ConfigError(f"{path} and {twins[0]} have the same name. Remove one.")
        text = _read(path)
        try:
            values = OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))
        except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
            tabs = " Indent with spaces, not tabs." if re.search(r"^ *\t", text, re.MULTILINE) else ""
            raise ConfigError(f"{path} is not valid YAML.{tabs}\n{str(error).replace('<file>', path.name)}") from error
        if not isinstance(values, dict):
            raise ConfigError(f"{path} must hold keys and values, not a list.")
        if not values and config_path.startswith("experiment/"):
            raise ConfigError(f"{path} sets nothing. Fill it in, or leave the experiment out.")
        _refuse_empty_values(path, yaml.compose(text, yaml.SafeLoader))
        named = re.search(r"^#\s*@package\s+(\S+)", text, re.MULTILINE)
        package = named[1] if named else "_global_" if config_path.startswith("experiment/") else None
        if package == "_global_" or "/" not in config_path:
            _check_top_level(path, values)
            if isinstance(modules := values.get("imports"), list):
                load_imports(modules)  # now, since the file's own defaults may name an algorithm from them
        # A heading with nothing under it changes nothing.
        values = {key: value for key, value in values.items() if value is not None or key not in HEADINGS}
        config = OmegaConf.create(whole_numbers(values, ""))
        return ConfigResult(self.provider, f"file://{self.path}", config, {"package": package})

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return sorted({name.removesuffix(".yml") for name in super().list(config_path, results_filter)})


def _read(path: Path) -> str:
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ")


def _refuse_empty_values(path: Path, node: yaml.Node | None, prefix: str = "") -> None:
    """YAML reads a forgotten value as null, which would quietly switch many keys off."""
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if value.tag.endswith(":null") and not value.value and prefix + str(key.value) not in HEADINGS:
            line = key.start_mark.line + 1
            raise ConfigError(f"In {path}, line {line}, {prefix}{key.value} has no value. Give it one, or write null.")
        _refuse_empty_values(path, value, f"{prefix}{key.value}.")


def _check_top_level(path: Path, values: dict) -> None:
    for group in OPTIONS:
        if isinstance(option := values.get(group), str):
            raise ConfigError(
                f"{path} cannot choose {group} like that. Under `defaults:`, write `- override /{group}: {option}`"
            )
    for key in flatten(values.get("hydra") or {}, "hydra."):
        if fix := why_not_used(key):
            raise ConfigError(f"{path} sets {key}, which rlexp does not use. {fix}")
