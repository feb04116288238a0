"""A learner at its starting point: fresh, from another run's weights, or from its own checkpoint."""

import json
import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rlexp.algorithms.learner import Context, Learner
from rlexp.config.schema import Config
from rlexp.core.errors import ConfigError
from rlexp.core.ranks import Ranks
from rlexp.core.spaces import Spaces
from rlexp.envs import probe_spaces
from rlexp.nn.devices import choose_compiler, resolve_device
from rlexp.run.checkpoints import deal_replay, load_newest, pack_state, read_state, unpack_state
from rlexp.run.directory import RunDirectory
from rlexp.run.manifest import MANIFEST, find_policy, list_checkpoints
from rlexp.training.metrics import Counters
from rlexp.training.saved_policy import read_policy

log = logging.getLogger(__name__)

CPU = torch.device("cpu")


def start_learner(run: RunDirectory, config: Config, ranks: Ranks) -> tuple[Learner, Counters]:
    device = resolve_device("device", config.device)
    ranks.use_device(device)
    context = Context(
        probe_spaces(config.env), config.seed, device, ranks, choose_compiler(config, device, ranks.rank == 0)
    )
    config.algorithm.check(context.spaces, config.batch_frames)  # the launcher cannot for an env that it may not make
    learner: Learner = config.algorithm.make_learner(context)
    if checkpoint := load_newest(run.checkpoints, ranks):
        learner.load_state_dict(checkpoint.state["learner"])
        for rows in deal_replay(checkpoint, ranks):
            learner.restore_replay(rows)
        counters = Counters(**checkpoint.state["counters"])
        if ranks.rank == 0:
            log.warning("Resuming at %s frames.", f"{counters.frames:,}")
        return learner, counters
    if config.init_from:
        if ranks.rank == 0:
            check_init_from(config, context.spaces)
        files = pack_state(_read_weights(Path(config.init_from)) if ranks.rank == 0 else {})
        weights = unpack_state(*map(ranks.broadcast, files.values()))
        learner.start_from(weights["parameters"], weights["normalizers"])
    return learner, Counters()


def check_init_from(config: Config, spaces: Spaces) -> None:
    """Refuse weights that would not fit this run's policy, or that would mean something else in it."""
    file = read_policy(find_policy(str(config.init_from)))
    theirs, refusal = file.about["algorithm"], f"init_from={config.init_from} does not fit this run"
    their_policy, policy = file.policy(), config.algorithm.make_policy(spaces, CPU)
    if type(their_policy) is not type(policy):
        raise ConfigError(f"{refusal}: it is a policy of {theirs['name']}. Say algorithm={theirs['name']}.")
    for key in ("hidden", "activation", "normalize_observations", "encoder"):
        if theirs[key] != getattr(config.algorithm, key):
            raise ConfigError(f"{refusal}: it needs algorithm.{key}={json.dumps(theirs[key]).replace(' ', '')}.")
    shapes = [{name: x.shape for name, x in each.parameters.named.items()} for each in (their_policy, policy)]
    if shapes[0] != shapes[1]:
        raise ConfigError(f"{refusal}: its networks are for {their_policy.spaces}. Use an env with those.")


def _read_weights(path: Path) -> dict[str, Any]:
    """A run or a checkpoint gives every network. A policy file has only the policy's, so critics start afresh."""
    folder = next(iter(list_checkpoints(path / "checkpoints")), path)
    if not (folder / MANIFEST).is_file():
        file = read_policy(find_policy(path))
        return {"parameters": file.parameters, "normalizers": {"observation": file.normalizer}}
    state = read_state(folder)["learner"]
    parameters: dict[str, Tensor] = {}
    for name, network in state["networks"].items():
        if not name.startswith("target"):
            parameters |= network
    return {"parameters": parameters, "normalizers": state["normalizers"]}
