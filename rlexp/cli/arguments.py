"""The command line's flags."""

import argparse
from typing import NoReturn

from rlexp.core.errors import ConfigError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse_request(arguments: list[str]) -> argparse.Namespace:
    """The flags of the main command, and the `arguments` as they were typed."""
    parser = Parser("rlexp", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-m", "--multirun", action="store_true", dest="sweep")
    parser.add_argument("-cd", "--config-dir", action="append", default=[], dest="config_dirs")
    parser.add_argument("-c", "--cfg", choices=["job"], dest="show_config")
    parser.add_argument("--resolve", action="store_true")  # accepted, but `--cfg job` always resolves
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--version", action="store_true")
    return parser.parse_intermixed_args(arguments, argparse.Namespace(arguments=arguments))
