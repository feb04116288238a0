"""The defaults that a batched simulator brings. They lie under the user's files and overrides.

PPO's are rsl_rl's. An off-policy algorithm makes a few large updates for each step of all envs.
"""

import dataclasses
import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from rlexp import runtime
from rlexp.algorithms import is_built_in
from rlexp.algorithms.config import Offline, OffPolicy, OffPolicyWithCritic, OnPolicy, Student
from rlexp.config.schema import GROUPS
from rlexp.launch.torchrun import is_torchrun

DERIVED = "${derived_from_the_envs:}"  # stands for a value until the overrides have been applied
NETWORK = {"hidden": [256, 128, 128], "activation": "elu", "rollout_length": 24}
ON_POLICY = NETWORK | {"max_grad_norm": 1.0, "value_weight": 1.0, "entropy_weight": 0.01}
ON_POLICY |= {"initial_weights": "uniform", "layer_norm": False, "normalize_rewards": False}
WITH_EPOCHS = {"lr": 1e-3, "lr_schedule": "adaptive", "epochs": 5, "minibatch_size": DERIVED}
STUDENT = NETWORK | {"epochs": 2, "minibatch_size": DERIVED}
OFF_POLICY: dict[str, Any] = {"normalize_observations": True, "n_step": 3}
OFF_POLICY |= dict.fromkeys(("updates_per_frame", "batch_size", "warmup_frames", "replay_capacity"), DERIVED)
WITH_CRITICS = {"tau": 0.05, "exploration_noise": "white"}
WITH_ENTROPY = {"lr": 1e-3, "initial_temperature": 0.01}
# An actor with no entropy runs into its bounds if it learns as fast as its critics.
WITHOUT_ENTROPY = {"lr": 1e-4, "critic_lr": 1e-3, "exploration_std": 0.3}

# From the config, and the number of envs over all collectors.
RULES: dict[str, Callable[[Any, int], float]] = {
    "algorithm.minibatch_size": lambda config, envs: math.ceil(envs * config.algorithm.rollout_length / 4),
    "algorithm.updates_per_frame": lambda config, envs: min(1.0, 4 / envs),
    "algorithm.batch_size": lambda config, envs: min(2048, max(256, envs)),
    "algorithm.warmup_frames": lambda config, envs: max(5000, 8 * envs),
    "algorithm.replay_capacity": lambda config, envs: max(1_000_000, 500 * envs),
    "eval.every_frames": lambda config, envs: max(20_000, 6000 * envs),
    "eval.episodes": lambda config, envs: max(10, config.env.num_envs),
}


@contextmanager
def offering_defaults(algorithm: Any) -> Iterator[str]:
    """Within it, Hydra's options have them, so that a user's file which extends one wins too.

    It gives the name of a config with those that belong to no group.
    """
    store = ConfigStore.instance()
    changed = [("algorithm", algorithm, _of_algorithm(algorithm))]
    changed += [("topology", cls, {"collectors": 1}) for cls in GROUPS["topology"].values()]
    evaluation = {"episodes": DERIVED} | ({} if issubclass(algorithm, Offline) else {"every_frames": DERIVED})
    name = "rlexp_simulator_defaults"
    store.store(name, {"collector_device": "auto", "eval": evaluation}, package="_global_")
    try:
        for group, cls, values in changed:
            store.store(cls.name, OmegaConf.merge(OmegaConf.structured(cls), values), group)
        yield name
    finally:
        for group, cls, _ in changed:
            store.store(cls.name, cls, group)


def _of_algorithm(cls: type) -> dict[str, Any]:
    """Only for keys that it has, and that no class of the user's has declared."""
    fields = {field.name: field for field in dataclasses.fields(cls)}
    values: dict[str, Any] = {}
    if issubclass(cls, OnPolicy):
        values = ON_POLICY | (WITH_EPOCHS if "adaptive" in fields["lr_schedule"].metadata.get("choices", ()) else {})
    elif issubclass(cls, OffPolicy):
        values = dict(OFF_POLICY)
        if issubclass(cls, OffPolicyWithCritic):
            values |= WITH_CRITICS | (WITH_ENTROPY if "initial_temperature" in fields else WITHOUT_ENTROPY)
    elif issubclass(cls, Student):
        values = STUDENT
    theirs = {key for base in cls.__mro__ if not is_built_in(base) for key in inspect.get_annotations(base)}
    return {key: value for key, value in values.items() if key in fields.keys() - theirs}


def derive_defaults(config: DictConfig) -> None:
    """Fill in those that follow from the number of envs, where nothing has replaced them."""
    learners = runtime.torch.world_size if is_torchrun() else config.topology.learners
    envs = max(1, config.env.num_envs * max(config.topology.collectors, learners))
    for key, rule in RULES.items():
        group, _, name = key.partition(".")
        if name in config[group].keys() and config[group]._get_node(name)._value() == DERIVED:  # noqa: SIM118
            OmegaConf.update(config, key, rule(config, envs))
