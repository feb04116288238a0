"""The options of the `env` group."""

from dataclasses import dataclass
from typing import Any

from rlexp.config.fields import setting


@dataclass
class EnvConfig:
    """Any Gymnasium env."""

    name: str = "gym"
    id: str = setting(
        "Pendulum-v1", "A Gymnasium id, `module:Id-v0`, or the import path of a class or a function.", fixed=True
    )
    kwargs: dict[str, Any] = setting({}, "Arguments of the env, such as `env.kwargs.g=9`.", fixed=True)
    wrappers: list[Any] = setting(
        [], "Wrappers, innermost first: each an import path, or `{id: PATH, kwargs: {...}}`.", fixed=True
    )
    num_envs: int = setting(8, "Envs that each collector steps together.", least=1, most=1_000_000)
    max_episode_steps: int | None = setting(None, "Time limit of an episode; null keeps the env's own.", least=1)
    log_info: list[str] = setting([], "Numbers in the env's `info` to log, as `info/KEY` and `info/KEY_mean`.")
    action_scale: float | None = setting(
        None,
        "A policy's actions of -1 to 1 span at most plus or minus this; null spans the bounds.",
        above=0,
        fixed=True,
    )
    action_repeat: int = setting(
        1,
        "Steps of the env for which each action is held. Rewards are summed, and a frame is one decision.",
        least=1,
        most=10_000,
        fixed=True,
    )
    max_items: int | None = setting(
        None, "Sequence and Graph observations are padded to this many items.", least=1, most=10_000, fixed=True
    )
    old_api: bool = setting(False, "The env has the API of gym before 0.26. Most such envs are found without this.")
    done_terminates: bool = setting(False, "Old Gym API: `done` is a real end, also if it always comes at one step.")
    strict: bool = setting(True, "Refuse an env that seems to spoil what is learned; false only warns of it.")
    index_kwarg: str | None = setting(None, "An argument in which each env of the run gets its own small integer.")
    only_on_collectors: bool = setting(False, "Never make the env in the launcher or the learner; evaluation is a job.")
    autoreset_mode: str | None = setting(
        None,
        "How a vector env resets; null takes the mode that it declares.",
        choices=("next_step", "same_step", "disabled"),
    )
    as_simulated: bool = setting(
        False,
        "ale-py's vector env and EnvPool: returns count clipped rewards and lives, and rlexp adds no time limit.",
        fixed=True,
    )
    flat_state: bool = setting(
        False, "Under `agents.central_critic`, critics get the state's images as plain numbers.", fixed=True
    )
    differs_from_demos: bool = setting(False, "The env may be another than the one that the dataset in `demos` names.")
    action_mask: bool | str = setting(
        "auto",
        "Take only actions that the env's mask allows; `auto` does if the env gives one.",
        choices=("auto", True, False),
        fixed=True,
    )
    schedule: dict[str, Any] = setting(
        {}, "Attributes that are set on the env before a reset: `{NAME: [[frames, value], ...]}`, linear in between."
    )


@dataclass
class PendulumConfig(EnvConfig):
    """Pendulum-v1, batched."""

    name: str = "pendulum"


@dataclass
class CartPoleConfig(EnvConfig):
    """CartPole-v1, batched."""

    name: str = "cartpole"
    id: str = setting("CartPole-v1", "The Gymnasium env that this one reproduces.", fixed=True)


@dataclass
class AtariConfig(EnvConfig):
    """A game of ale-py's: in grey, with each action held for 4 of the game's frames."""

    name: str = "atari"
    id: str = setting("ALE/Pong-v5", "The game.", fixed=True)
    screen_size: int = setting(84, "The side of a picture, in pixels.", least=16, most=210, fixed=True)
    frame_stack: int = setting(4, "Pictures in an observation.", least=1, most=1000, fixed=True)
    clip_rewards: bool = setting(True, "Learn from the sign of each reward. Returns are never clipped.", fixed=True)
    life_ends_episode: bool = setting(
        True, "Learn as if a lost life terminated. Returns are of whole games.", fixed=True
    )


@dataclass
class EnvPoolConfig(EnvConfig):
    """An env of EnvPool's, batched in C++."""

    name: str = "envpool"
    id: str = setting("CartPole-v1", "An id of EnvPool's, such as `HalfCheetah-v5` or `Pong-v5`.", fixed=True)


@dataclass
class JaxConfig(EnvConfig):
    """An env in JAX, batched and jitted."""

    name: str = "jax"
    id: str = setting("CartPole-v1", "An id of gymnax's, one like `phys2d/CartPole-v1`, or an import path.", fixed=True)


@dataclass
class WarpConfig(EnvConfig):
    """A batched env in Warp kernels."""

    name: str = "warp"
    id: str = setting("rlexp.envs.warp_pendulum:Pendulum", "The import path of its class.", fixed=True)


@dataclass
class SimulatorConfig(EnvConfig):
    """A batched simulator on torch tensors, with rsl_rl's interface or Gymnasium's five values."""

    name: str = "tensor"
    id: str = setting("", "The import path of a class or a function that takes `num_envs`.", fixed=True)
    num_envs: int = setting(1024, "Envs in each collector's simulator.", least=1, most=1_000_000)
    obs_groups: dict[str, Any] = setting(
        {}, "The groups of observations that each network sees, as `{actor: [...], critic: [...]}`.", fixed=True
    )
    stagger: bool = setting(True, "Start episodes at random lengths, so that they do not all time out together.")


@dataclass
class IsaacLabConfig(SimulatorConfig):
    """A task of Isaac Lab's. `env.kwargs` are laid over its config."""

    name: str = "isaaclab"
    id: str = setting("Isaac-Cartpole-v0", "The registered task.", fixed=True)
    cameras: bool = setting(False, "Start Isaac Sim with its cameras, for a task that observes images.")


@dataclass
class MjlabConfig(SimulatorConfig):
    """A task of mjlab's. `env.kwargs` are laid over its config."""

    name: str = "mjlab"
    id: str = setting("Mjlab-Cartpole-Balance", "The registered task.", fixed=True)


@dataclass
class ManiSkillConfig(SimulatorConfig):
    """A task of ManiSkill's."""

    name: str = "maniskill"
    id: str = setting("PushCube-v1", "The registered task.", fixed=True)
    ignore_terminations: bool = setting(
        True, "Play on after a success or a failure. Ending there would forfeit the dense reward.", fixed=True
    )


@dataclass
class BraxConfig(SimulatorConfig):
    """A task of Brax's."""

    name: str = "brax"
    id: str = setting("inverted_pendulum", "The registered task.", fixed=True)


SIMULATORS = (SimulatorConfig, IsaacLabConfig, MjlabConfig, ManiSkillConfig, BraxConfig)


@dataclass
class PettingZooConfig(EnvConfig):
    """A PettingZoo env with several agents, parallel or turn-based."""

    name: str = "pettingzoo"
    id: str = setting(
        "mpe2.simple_spread_v3", "The import path of a module, class or function, or a PettingZoo id.", fixed=True
    )


@dataclass
class ExternalEnvConfig(EnvConfig):
    """Simulators outside rlexp, for `topology=external`."""

    name: str = "external"
    id: str = setting("external", "A Gymnasium id whose spaces and time limit are borrowed.", fixed=True)
    num_envs: int = setting(
        8, "A batch is this times `algorithm.rollout_length` frames from one gateway.", least=1, most=1_000_000
    )
    max_episode_steps: int | None = setting(None, "An episode that ends at this length was truncated.", least=1)
    observation_space: dict[str, Any] = setting({}, "Written out, such as `{type:Box,shape:[4]}`.", fixed=True)
    action_space: dict[str, Any] = setting({}, "Written out, such as `{type:Discrete,n:2}`.", fixed=True)


@dataclass
class NoEnvConfig(EnvConfig):
    """No env, for `topology=offline`: the spaces are the dataset's, and nothing is evaluated."""

    name: str = "none"
    id: str = setting("none", "What reports call the task.", fixed=True)
    action_space: dict[str, Any] = setting({}, "That of an `.npz` file, such as `{type:Discrete,n:2}`.", fixed=True)
