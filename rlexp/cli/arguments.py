"""The command line's flags."""

import argparse
from dataclasses import dataclass
from typing import NoReturn

from rlexp.core.errors import ConfigError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


@dataclass
class Request:
    arguments: list[str]
    overrides: list[str]
    sweep: bool
    config_dirs: list[str]
    show_config: bool
    help: bool
    version: bool


def parse_request(arguments: list[str]) -> Request:
    parser = Parser("rlexp", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", action="append", default=[])
    parser.add_argument("-c", "--cfg", choices=["job"])
    parser.add_argument("--resolve", action="store_true")  # Hydra's users add it; `--cfg job` always resolves
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--version", action="store_true")
    flags = parser.parse_intermixed_args(arguments)
    return Request(
        arguments, flags.overrides, flags.multirun, flags.config_dir, bool(flags.cfg), flags.help, flags.version
    )
