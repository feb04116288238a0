"""What a run says of its networks at the start, and the check that they follow the settings."""

import itertools
import logging
import re
from collections.abc import Mapping

from rlexp.algorithms.config import Algorithm
from rlexp.algorithms.learner import Learner
from rlexp.config.fields import added_keys
from rlexp.core.errors import ConfigError
from rlexp.nn.optimizers import is_critic
from rlexp.nn.parameters import TargetParameters

log = logging.getLogger(__name__)

Shapes = Mapping[str, tuple[int, ...]]


def trained_shapes(learner: Learner) -> Shapes:
    networks = [each for each in learner.networks.values() if not isinstance(each, TargetParameters)]
    return {name: tuple(x.shape) for network in networks for name, x in network.named.items()}


def describe_networks(learner: Learner, policy_name: str | None = None) -> str:
    """For example: `Network: actor 4-64-64-2, critic 4-64-64-1 (tanh); 9,155 parameters.`"""
    config, parts = learner.config, dict[str, dict[str, tuple[int, ...]]]()
    for name, shape in trained_shapes(learner).items():
        if len(shape) > 1:
            parts.setdefault(name.partition(".")[0], {})[name] = shape
    layers = ", ".join(f"{name} {_layers(name, weights)}" for name, weights in parts.items())
    if config.has_memory:
        layers = layers.replace("memory ", f"{config.memory} ")
    between = config.activation + (", layer norm" if config.built_in("layer_norm") else "")
    size = sum(len(each.flat) for each in learner.networks.values() if not isinstance(each, TargetParameters))
    return f"Network: {f'for {policy_name}, ' if policy_name else ''}{layers} ({between}); {size:,} parameters."


def _layers(name: str, weights: Shapes) -> str:
    if name == "memory" and len(weights) == 2:
        return "-".join(str(shape[1]) for shape in weights.values())
    if widths := _widths(name, weights):
        return "-".join(map(str, widths))
    # torch's modules keep a weight as [out, in, *kernel].
    each = [
        f"conv {ins}-{outs} ({'x'.join(map(str, kernel))})" if kernel else f"linear {ins}-{outs}"
        for outs, ins, *kernel in weights.values()
    ]
    return f"[{', '.join(each)}]"


def _widths(name: str, weights: Shapes) -> list[int] | None:
    """From the input to the output, if the weights are an MLP's."""
    shapes = list(weights.values())
    if name.endswith("encoder") or not all(re.fullmatch(r"\w+\.\d+\.weight", key) for key in weights):
        return None
    is_chain = all(first[1] == second[0] for first, second in itertools.pairwise(shapes))
    return [shapes[0][0], *(shape[1] for shape in shapes)] if is_chain else None


def check_networks(config: Algorithm, shapes: Shapes) -> None:
    """Refuse a setting that an algorithm of the user's would ignore."""
    fix = "Make its networks with config.make_mlp, and start its critics' names with `critic`."
    critics = {name: shape for name, shape in shapes.items() if is_critic(name) and len(shape) == 2}
    is_ignored = {
        "layer_norm": config.hidden and not any(name.endswith(".norm_weight") for name in shapes),
        "critic_lr": not critics,
        "critic_hidden": not set(config.built_in("critic_hidden") or ()) <= {shape[1] for shape in critics.values()},
    }
    for key, ignored in is_ignored.items():
        if ignored and config.built_in(key):
            raise ConfigError(f"algorithm={config.name} makes no use of algorithm.{key}. {fix}")


def warn_of_own_keys(config: Algorithm) -> None:
    inherited = {key for base in type(config).__mro__[1:] if issubclass(base, Algorithm) for key in added_keys(base)}
    for key in sorted(inherited - set(added_keys(type(config)))):
        log.warning(
            f"{type(config).__name__} has a key {key} of its own, so rlexp's {key} is not applied. If you meant to "
            "change the default of rlexp's, write it with rlexp.extend.with_default."
        )
