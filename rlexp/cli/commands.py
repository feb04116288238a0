"""Choosing the command that the arguments name, and running it."""

import functools
import re
import signal
from argparse import Namespace

from rlexp.cli import control_commands, results
from rlexp.cli.check_env import check_env
from rlexp.cli.match_command import match
from rlexp.cli.new_algorithm import new_algorithm
from rlexp.cli.parser import only_prints, parse_request
from rlexp.cli.printing import print_only
from rlexp.cli.record import record
from rlexp.cli.report_command import report
from rlexp.cli.resume_command import rerun, resume
from rlexp.cli.serve import serve
from rlexp.cli.summary import Launched
from rlexp.cli.sync import sync
from rlexp.cli.training import Training
from rlexp.core.errors import ConfigError, suggest
from rlexp.launch.display import Display
from rlexp.run.wandb_fetch import is_wandb_name, local_path
from rlexp.system.signals import Interrupt, catch_signals

CONTROLS = {
    "status": control_commands.status,
    "cancel": control_commands.cancel,
    "join": control_commands.join,
    "serve": serve,
}
CONTROLS |= {"report": report, "eval": results.evaluate, "export": results.export, "sync": sync}
CONTROLS |= {"new-algorithm": new_algorithm, "check-env": check_env, "match": match, "record": record}


def _tune(arguments: list[str], interrupt: Interrupt, display: Display) -> Launched:
    from rlexp.cli.tune import tune  # Optuna and SciPy would slow every command's start

    return tune(arguments, interrupt, display)


LAUNCHES = {"resume": resume, "rerun": rerun, "tune": _tune}


def dispatch(arguments: list[str]) -> int:
    command = arguments[0] if arguments else ""
    display = Display()
    if command == "serve":
        return serve([str(local_path(each)) if is_wandb_name(each) else each for each in arguments[1:]])
    if command in CONTROLS:
        return CONTROLS[command](arguments[1:])
    if command in LAUNCHES:
        start = functools.partial(LAUNCHES[command], arguments[1:])
    elif re.fullmatch("[A-Za-z][A-Za-z-]*", command):
        hint = suggest(command, [*LAUNCHES, *CONTROLS])
        raise ConfigError(f"There is no command {command}. {hint} Or see --help.")
    elif only_prints(request := parse_request(arguments)):
        print_only(request)
        return 0
    else:
        start = functools.partial(_train, request)
    with catch_signals() as interrupt:
        interrupt.is_abrupt = True  # until the first folder is made
        try:
            outcome = start(interrupt, display)
        except KeyboardInterrupt:
            return 128 + (interrupt.received or [signal.SIGINT])[0]
        outcome.show(display.terminal)
    return outcome.exit_status(interrupt)


def _train(request: Namespace, interrupt: Interrupt, display: Display) -> Launched:
    return Training(request).run(interrupt, display)
