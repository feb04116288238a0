"""Bringing what an earlier format has stored up to date, so that it goes on meaning what it did.

Each function is called where its kind of file is read, and nothing else knows of earlier formats.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

KEPT_AS_IT_WAS = (
    *("env.strict", "env.done_terminates", "eval.may_differ", "eval.reward"),
    *("env.as_simulated", "env.flat_state", "algorithm.raw_keys", "algorithm.settle"),
    *("agents.zero_sum", "agents.policies", "demo_clip"),
)
"""The keys in which such a run may differ from what its own command gives today."""

_OF_SAC_AND_TD3 = {"lr": 3e-4, "normalize_observations": False, "n_step": 1, "exploration_noise": "white"}
EARLIER_DEFAULTS: dict[str, dict[str, Any]] = {
    "sac": _OF_SAC_AND_TD3 | {"initial_temperature": 1.0},
    "td3": _OF_SAC_AND_TD3 | {"exploration_std": 0.1},
    "appo": {"lr": 3e-4, "epochs": 2, "rollout_length": 32, "layer_norm": False},
    "impala": {"gae_lambda": 1.0, "layer_norm": False},
    "a3c": {"gae_lambda": 1.0, "layer_norm": False},
}
"""Up to format 2. A stored run keeps them: where it lacks the key, and when its command is repeated."""

ON_POLICY_KEYS = {"gae_lambda", "value_weight", "entropy_weight", "initial_log_std", "normalize_rewards"}


def migrate_config(values: dict[str, Any], stored_spaces: Callable[[], dict[str, Any] | None]) -> dict[str, Any]:
    if "eval" in values and "reward" not in values["eval"]:
        _from_format_2(values, stored_spaces)
    return values


def _from_format_2(values: dict[str, Any], stored_spaces: Callable[[], dict[str, Any] | None]) -> None:
    """Format 1's configs only lack more keys, whose defaults hold."""
    env, evaluation, algorithm = values["env"], values["eval"], values["algorithm"]
    is_external = values["topology"]["name"] == "external"
    env |= {"strict": False, "done_terminates": True}
    env["as_simulated"] = _left_scores_to_simulator(env)
    if env.get("action_mask") is None:  # its policy says whether it has masks
        env["action_mask"] = "auto"
    wrappers = env["wrappers"] if evaluation.get("wrappers") is None else evaluation["wrappers"]
    evaluation["reward"] = "wrapped" if wrappers and not is_external else "own"
    evaluation["may_differ"] = True
    _migrate_algorithm(algorithm)
    if algorithm.keys() >= ON_POLICY_KEYS:
        algorithm.setdefault("settle", False)
    if values.get("demos"):
        values["demo_clip"] = True
    if algorithm.get("lr_schedule") == "constant" and algorithm.get("lr_end") and "adam_epsilon" in algorithm:
        algorithm["lr_end"] = 0.0
    if env["name"] == "pettingzoo" and (agents := values.get("agents")):
        env["flat_state"] = agents["central_critic"]
        if not (agents["self_play"] or agents["fixed"] or is_external):
            agents["zero_sum"] = False
        teams = {name: members for name, members, _ in (stored_spaces() or {}).get("teams", ())}
        has_punctuation = any(re.search(r"[^\w-]", agent) for members in teams.values() for agent in members)
        if has_punctuation and agents["policies"] in ("by_name", "separate"):  # which gave alike names one policy
            agents["policies"] = teams


def _left_scores_to_simulator(env: dict[str, Any]) -> bool:
    """Whether it had an env that clips rewards, ends an episode at a lost life, or ignores its time limit."""
    kwargs = env["kwargs"]
    if env["name"] == "envpool":
        has_limit = env["max_episode_steps"] or kwargs.get("max_episode_steps")
        ignores_it = has_limit and re.search("CliffWalking|^Catch", env["id"])
        return bool(ignores_it or kwargs.get("reward_clip") or kwargs.get("episodic_life"))
    return env["name"] == "gym" and ("ALE/" in str(kwargs.get("id")) or env["id"].endswith("AtariVectorEnv"))


def _migrate_algorithm(values: dict[str, Any]) -> None:
    if values.get("encoder") not in (None, "cnn"):  # it was given whole numbers standardised too
        values["raw_keys"] = []
    if values.keys() >= ON_POLICY_KEYS:
        values.setdefault("layer_norm", False)
    if "target_noise_clip" not in values:
        return
    noise = values["exploration_noise"]  # TD3's could be the spread of white noise
    if values.get("exploration_std") is None:
        values["exploration_std"] = 0.1 if isinstance(noise, str) else noise
    values["exploration_noise"] = noise if isinstance(noise, str) else "white"


def with_earlier_noise(values: Mapping[str, Any], fields: Iterable[str]) -> Mapping[str, Any]:
    """Format 1's SAC, and what derived from it, had no choice of noise. `fields` are those of the class today."""
    key = "exploration_noise"
    is_sac = key in fields and "initial_temperature" in values
    return {key: EARLIER_DEFAULTS["sac"][key], **values} if is_sac else values


def migrate_policy(about: dict[str, Any]) -> dict[str, Any]:
    """What a policy file says of itself."""
    if about["format"] < 3:
        about["algorithm"] |= about.pop("algorithm_added", {})
        _migrate_algorithm(about["algorithm"])
    return about


def migrate_best(about: dict[str, Any], has_wrappers: bool, is_self_play: bool) -> dict[str, Any]:
    """How `best.safetensors` was chosen."""
    if about["format"] >= 3:
        return about
    task = about.get("evaluation", {}) | ({"reward": "wrapped"} if has_wrappers else {})
    return about | {"evaluation": task, "basis": {"against": "random play"} if is_self_play else {}}


def renamed_parameters(stored: Mapping[str, Any], wanted: Iterable[str]) -> dict[str, Any]:
    """A policy's network could have another name than its learner's. Its code must now give both one name."""
    had, has = ({name.partition(".")[0] for name in names} for names in (stored, wanted))
    if len(had - has) != 1 or len(has - had) != 1:
        return dict(stored)
    [old], [new] = had - has, has - had
    return {re.sub(rf"^{re.escape(old)}\.", f"{new}.", name): value for name, value in stored.items()}


def migrate_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    for learner in state["learner"].get("learners", {"": state["learner"]}).values():
        learner.setdefault("frames_since_cloned", None)
        learner.setdefault("batches", 0)
        learner.setdefault("settling", {"latest": [], "extremes": [], "longest": 0, "calm_frames": 0})
    state["counters"]["spent"] = migrate_spent(state["counters"]["spent"])
    return state


def migrate_spent(spent: Mapping[str, float]) -> dict[str, float]:
    """Seconds by activity. Format 1 did not tell the env's from acting."""
    return {"env": spent["collecting"], **spent} if "collecting" in spent else dict(spent)


def migrate_replay(rows: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept no log-probabilities, which a policy declares unless it says otherwise."""
    return {"log_prob": 0 * rows["reward"], **rows} if "reward" in rows else rows
