"""Choosing the device and the compiler. A device that the config names is never replaced by another."""

import logging

import torch

from rlexp import runtime
from rlexp.config.schema import Config
from rlexp.core.errors import ConfigError
from rlexp.nn.compiler import Compiler, captured, compiled, eager
from rlexp.nn.rows import library

log = logging.getLogger(__name__)

# Inductor takes some 20 s the first time, and saves about 1 ms a step.
STEPS_THAT_PAY = 30_000


def resolve_device(key: str, name: str) -> torch.device:
    """The device for this process, given the value `name` of the config's `key`."""
    if name == "auto":
        return runtime.torch.device
    device = torch.device(name)
    if device.type == "cuda":
        count = torch.cuda.device_count()
        if not count:
            reason = "no GPU is visible" if torch.version.cuda else f"torch {torch.__version__} is built without CUDA"
            raise ConfigError(f"{key}={name} needs a GPU, but {reason}. Use {key}=cpu, or {key}=auto.")
        if device.index is None:
            return torch.device("cuda", runtime.torch.local_rank % count)
        if device.index >= count:
            raise ConfigError(f"{key}={name} does not exist: the last GPU is cuda:{count - 1}. Use that, or cuda.")
    return device


def uses_row_machine(config: Config, device: torch.device) -> bool:
    """Whether to try it. It costs next to nothing to start, so `auto` always does."""
    if config.compile is False or device.type != "cpu":
        return False
    if not library.installed():
        log.warning(
            "rlexp was installed with no C compiler, so it lacks its row machine, and small networks learn several "
            "times slower. Install gcc or clang, and then rlexp again. compile=false hides this line.",
            extra={"once": "no-row-machine"},
        )
    return bool(library.installed())


def choose_compiler(config: Config, device: torch.device) -> Compiler:
    """For what the row machine cannot run. The choice never depends on timing, so a seed always gives one result."""
    steps = config.algorithm.planned_steps(config.schedule_frames or 0)
    if config.compile is False or (config.compile == "auto" and (steps < STEPS_THAT_PAY or device.type != "cpu")):
        return eager
    if config.algorithm.has_memory:
        if config.compile is True:
            message = "With algorithm.memory the optimiser step runs eagerly, since its sequences change in shape."
            log.warning(message, extra={"once": "eager"})
        return eager
    return captured if device.type == "cuda" else compiled
