"""The command line as a function."""

import signal
from collections.abc import Sequence

from rlexp.cli.arguments import parse_request
from rlexp.cli.training import Training
from rlexp.core.errors import ConfigError
from rlexp.core.signals import catch_signals
from rlexp.launch.display import Display
from rlexp.run.result import Result


def train(overrides: Sequence[str] = ()) -> Result:
    """Do what the command line does with these arguments, for one run.

    Raises ConfigError where the command would exit with 2. A run that fails is a Result, with `status` and `error`.
    A signal is passed on once the run has checkpointed, so Ctrl-C raises KeyboardInterrupt.
    """
    if isinstance(overrides, str) or not all(isinstance(each, str) for each in overrides):
        raise ConfigError('train takes a list of strings, such as ["+experiment=pendulum", "seed=1"].')
    request = parse_request(list(overrides))
    if request.sweep or request.show_config or request.help or request.version:
        raise ConfigError("train makes one run. For -m, --cfg and --help, use the command line.")
    training, display = Training(request), Display()
    with catch_signals() as interrupt:
        outcome = training.run(interrupt, display)
        outcome.show(display.terminal)
    if interrupt.received:
        signal.raise_signal(interrupt.received[0])
    return outcome.runs[0][1]
