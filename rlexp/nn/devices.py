"""Choosing the device and the compiler. A device that the config names is never replaced by another."""

import logging
import os
import shutil

import torch

from rlexp import runtime
from rlexp.config.schema import Config
from rlexp.core.errors import ConfigError
from rlexp.nn.compiler import Compiler, captured, compiled, eager

log = logging.getLogger(__name__)

# Compiling takes some 20 s the first time, and saves about 1 ms a step.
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


def choose_compiler(config: Config, device: torch.device, speaks: bool) -> Compiler:
    """Choose from the config alone and never from timing, so that a seed always gives the same result."""
    steps = config.algorithm.planned_steps(config.schedule_frames or 0)
    if config.compile is False or (config.compile == "auto" and (steps < STEPS_THAT_PAY or device.type != "cpu")):
        return eager
    say = log.warning if speaks else log.info
    if config.algorithm.has_memory:
        if config.compile is True:
            say("With algorithm.memory the optimiser step runs eagerly, since its sequences change in shape.")
        return eager
    if device.type == "cuda":
        return captured
    if not shutil.which(os.environ.get("CXX", "clang++" if os.uname().sysname == "Darwin" else "g++")):
        say("There is no C++ compiler, so the optimiser step runs eagerly. Installing g++ makes it faster.")
        return eager
    say("Compiling the optimiser step: up to a minute the first time, then cached. compile=false skips it.")
    return compiled
