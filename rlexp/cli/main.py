"""The entry point: choose the command, and turn what happens into an exit status."""

import functools
import os
import re
import sys

from rlexp.cli import control, results
from rlexp.cli.arguments import only_prints, parse_request
from rlexp.cli.check_env import check_env
from rlexp.cli.match import match
from rlexp.cli.new_algorithm import new_algorithm
from rlexp.cli.printing import print_only
from rlexp.cli.report import report
from rlexp.cli.resume import rerun, resume
from rlexp.cli.serve import serve
from rlexp.cli.training import Training
from rlexp.core.errors import ConfigError, RunError, describe, is_full_disk, suggest
from rlexp.core.process import claim_process
from rlexp.core.signals import catch_signals
from rlexp.launch.display import Display, Terminal

CONTROLS = {"status": control.status, "cancel": control.cancel, "join": control.join, "serve": serve}
CONTROLS |= {"report": report, "eval": results.evaluate, "export": results.export}
CONTROLS |= {"new-algorithm": new_algorithm, "check-env": check_env, "match": match}
FROM_STORED = {"resume": resume, "rerun": rerun}


def main(arguments: list[str] | None = None) -> int:
    if arguments is None and sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # Restart in UTF-8 mode, or names with accents could not be stored. Every job inherits the variable.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], {**os.environ, "PYTHONUTF8": "1"})
    if arguments is None:
        claim_process()
    try:
        return _dispatch(sys.argv[1:] if arguments is None else arguments)
    except (ConfigError, RunError) as error:
        Terminal(stderr=True).say(f"rlexp: {error}")
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 0
    except OSError as error:
        if not is_full_disk(error):
            raise
        Terminal(stderr=True).say(f"rlexp: {describe(error)}")
        return 1


def _dispatch(arguments: list[str]) -> int:
    command, display = arguments[0] if arguments else "", Display()
    if command in CONTROLS:
        return CONTROLS[command](arguments[1:])
    if command in FROM_STORED:
        start = functools.partial(FROM_STORED[command], arguments[1:])
    elif re.fullmatch("[A-Za-z][A-Za-z-]*", command):
        hint = suggest(command, [*FROM_STORED, *CONTROLS])
        raise ConfigError(f"There is no command {command}. {hint} Or see --help.")
    elif only_prints(request := parse_request(arguments)):
        print_only(request)
        return 0
    else:
        start = functools.partial(Training(request).run)
    with catch_signals() as interrupt:
        outcome = start(interrupt, display)
        outcome.show(display.terminal)
    return outcome.exit_status(interrupt)
