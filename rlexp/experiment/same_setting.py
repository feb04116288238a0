"""Telling whether two runs have the same setting, from their stored configs."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from rlexp.algorithms import ALGORITHMS, is_built_in
from rlexp.config.env_schema import EnvConfig
from rlexp.config.fields import flatten
from rlexp.config.references import told_apart
from rlexp.config.schema import AgentsConfig, Config, EvalConfig, EvolveConfig
from rlexp.run.migrations import with_earlier_noise

INCIDENTAL = re.compile(
    r"name|imports|env\.(strict|done_terminates|differs_from_demos)|demo_clip|eval\.(video|may_differ)"
    r"|(logger|launcher|checkpoint|vars)\..*|ensemble\.(?!evolve).*"
    r"|transport\.(port|interface|nccl)|topology\.(port|host|certificate|private_key|stall_s)"
)
"""These keys cannot change what is learned, so they set runs apart only when they were swept."""


def flat_config(values: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config with dotted keys. A run of an earlier release gets the defaults of the keys that it lacks."""
    flat = flatten(told_apart(values))
    newer = flatten({"env": vars(EnvConfig()), "eval": vars(EvalConfig()), "agents": vars(AgentsConfig())})
    newer |= flatten(vars(EvolveConfig()), "ensemble.evolve.") | {
        "demos": None,
        "demo_share": Config.demo_share,
        "demo_clip": False,
    }
    if cls := ALGORITHMS.get(flat["algorithm.name"]):
        defaults = dataclasses.asdict(cls())
        earlier = with_earlier_noise(values["algorithm"], defaults)
        defaults |= {key: earlier[key] for key in earlier.keys() - values["algorithm"].keys()}
        ours = dataclasses.fields(next(base for base in cls.__mro__ if is_built_in(base)))
        newer |= flatten({field.name: defaults[field.name] for field in ours}, "algorithm.")
    has_inside = {key.rsplit(".", depth)[0] for key in flat for depth in range(1, key.count(".") + 1)}
    flat |= {key: value for key, value in newer.items() if key not in flat and key not in has_inside}
    for key in flatten(values.get("ensemble", {}).get("evolve", {}).get("params", {})):  # its members are one setting
        flat[key] = "evolving"
    if flat.get("init_from"):  # members that continue an ensemble's members have one setting
        flat["init_from"] = re.sub(r"/member_\d+$", "", flat["init_from"])
    return flat
