"""The entry point: run a command, and turn what happens into an exit status."""

import os
import re
import sys

from rlexp.core.errors import ON_WINDOWS, ConfigError, RunError, describe, is_full_disk
from rlexp.launch import forker
from rlexp.system.process import claim_process, import_quickly

NO_LOCAL_JOBS = ("=slurm", "--cfg", "--help", "--info", "--version", "-sc")
OF_ONE_PROCESS = ("=inline", "=offline")
OF_A_STUDY = re.compile(r"tune|-m|--multirun|ensemble\.members=\d+")


def main(arguments: list[str] | None = None) -> int:
    if sys.platform == "win32":
        print(f"rlexp: {ON_WINDOWS}", file=sys.stderr)
        return 2
    if arguments is None and sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # Restart in UTF-8 mode, or names with accents could not be stored. Every job inherits the variable.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], {**os.environ, "PYTHONUTF8": "1"})
    if arguments is None:
        claim_process()
        if _will_start_jobs(sys.argv[1:]):
            forker.start_early(_is_a_study(sys.argv[1:]))
        import_quickly("rlexp.cli.commands")  # only now, so that torch loads on another core meanwhile
    from rlexp.cli.commands import dispatch
    from rlexp.launch.display import Terminal

    try:
        return dispatch(sys.argv[1:] if arguments is None else arguments)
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


def _will_start_jobs(arguments: list[str]) -> bool:
    """A guess, since the config is not composed yet. A wrong one costs an import on another core."""
    if "TORCHELASTIC_RUN_ID" in os.environ or any(each.endswith(NO_LOCAL_JOBS) for each in arguments):
        return False
    is_training = "=" in "".join(arguments) and not re.fullmatch("[A-Za-z-]{3,}", arguments[0])
    return _is_a_study(arguments) or (is_training and not any(each.endswith(OF_ONE_PROCESS) for each in arguments))


def _is_a_study(arguments: list[str]) -> bool:
    return any(map(OF_A_STUDY.fullmatch, arguments))
