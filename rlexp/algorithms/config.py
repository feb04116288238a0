"""The base classes of the algorithms' configs. A config holds the settings, and makes the policy and the learner."""

import math
import pkgutil
from dataclasses import dataclass
from typing import Any, ClassVar, cast

from gymnasium.spaces import Dict

from rlexp.config.arguments import as_given
from rlexp.config.fields import setting
from rlexp.core.columns import refuse_clashes
from rlexp.core.errors import ConfigError, suggest
from rlexp.core.goals import goal_columns
from rlexp.core.roles import NETWORK_KEYS, Role, role_of
from rlexp.core.spaces import Spaces

FALLING = ("linear", "cosine")
SCHEDULES = ("constant", *FALLING)
NETWORKS = ("mlp", "residual")
WIDEST = 32_768
NOISES = ("white", "pink", "ou")
GAMMAS = "choice(0.9,0.95,0.98,0.99,0.995)"


def scheduled(value: float, schedule: str, progress: float, end: float = 0.0) -> float:
    """Move from `value` to `end` as `progress` goes from 0 to 1. A constant schedule stays at `value`."""
    share = {"constant": 1.0, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}[schedule]
    return value * share + end * (1 - share)


def with_default(cls: type, key: str, default: object) -> Any:
    """The setting `key` of the config class `cls`, with the same explanation and limits but another default."""
    return setting(default, **cls.__dataclass_fields__[key].metadata)  # type: ignore[attr-defined]


@dataclass
class Algorithm:
    name: str = ""
    lr: float = setting(3e-4, "The learning rate.", above=0)
    lr_schedule: str = setting("constant", "How `lr` moves to `lr_end` over `schedule_frames`.", choices=SCHEDULES)
    lr_end: float = setting(0.0, "The learning rate at the end of a schedule that moves.", least=0)
    optimizer: str = setting(
        "adam", "`adam`, `adamw`, `rmsprop`, `sgd`, or the import path of a torch optimiser.", fixed=True
    )
    optimizer_kwargs: dict[str, Any] = setting({}, "Its other arguments, such as `momentum`.", fixed=True)
    weight_decay: float = setting(0.0, "The optimiser's weight decay, as in torch.", least=0)
    adam_epsilon: float | None = setting(
        None, "The optimiser's `eps`; null is 1e-5 for on-policy Adam, and otherwise 1e-8.", above=0
    )
    gamma: float = setting(0.99, "Discount factor.", least=0, most=1)
    hidden: list[int] = setting([64, 64], "Widths of each network's hidden layers.", least=1, most=WIDEST, fixed=True)
    activation: str = setting("tanh", "Between hidden layers.", choices=("tanh", "relu", "elu", "silu"), fixed=True)
    layer_norm: bool = setting(False, "Normalise each hidden layer before its activation.", fixed=True)
    rollout_length: int = setting(128, "Steps of each env in one fragment.", least=1, most=10_000_000)
    max_grad_norm: float | None = setting(0.5, "Longer gradients are scaled down to this; null never clips.", above=0)
    normalize_observations: bool = setting(True, "Standardise observations, except binary parts.", fixed=True)
    network: str = setting("mlp", "The actor's: `mlp`, `residual`, or the import path of your `nn.Module`.", fixed=True)
    network_kwargs: dict[str, Any] = setting({}, "Its arguments, after the numbers of inputs and outputs.", fixed=True)
    critic_network: str = setting("mlp", "The same for each critic, and for DQN's stream of values.", fixed=True)
    critic_network_kwargs: dict[str, Any] = setting({}, "Its arguments.", fixed=True)
    encoder: str | None = setting(
        None,
        "Import path of your `nn.Module`; `cnn` for grids; `attention` for sets; null convolves uint8 images.",
        fixed=True,
    )
    encoder_kwargs: dict[str, Any] = setting({}, "Its arguments, after the observation space.", fixed=True)
    raw_keys: list[str] | None = setting(
        None,
        "Keys that reach your encoder as the env gave them; null only leaves whole numbers unstandardised.",
        fixed=True,
    )
    memory: str = setting("none", "A recurrent core after the encoder.", choices=("none", "gru", "lstm"), fixed=True)
    memory_size: int = setting(64, "The width of that core.", least=1, most=4096, fixed=True)
    sequence_length: int = setting(32, "The most steps that a memory is trained on in a row.", least=1, most=100_000)

    # Settings of only some algorithms.
    critic_lr = critic_hidden = critic_only = critic_warmup_frames = hindsight = symmetry = cast(Any, None)

    _references = ()  # the run's values from the environment, which a policy's file must not hold either

    gradients_on_collectors = False
    takes_demos = False
    batch_keys: ClassVar[tuple[str, ...]] = ()
    """What the learner adds to each batch. No column may have such a name."""
    search_ranges: ClassVar[dict[str, str]] = {"lr": "tag(log,interval(1e-4,5e-3))"}
    """What `rlexp tune` searches if it is given no range. A class's own are laid over those of its bases."""
    # The built-in algorithms name their classes by import path, so that reading a config does not import torch.
    policy_class: ClassVar[str | type] = ""
    learner_class: ClassVar[str | type] = ""

    def make_policy(self, spaces: Spaces, device: Any) -> Any:
        return self._resolve(self.policy_class, "make_policy(spaces, device)")(self, spaces, device)

    def make_learner(self, context: Any) -> Any:
        return self._resolve(self.learner_class, "make_learner(context)")(self, context)

    def _resolve(self, path: str | type, method: str) -> Any:
        if not path:
            raise ConfigError(f"algorithm={self.name} is incomplete. Give {type(self).__name__} a method {method}.")
        return pkgutil.resolve_name(path) if isinstance(path, str) else path

    def lr_at(self, progress: float) -> float:
        """Under `adaptive`, the rate that the adaptation starts from."""
        return scheduled(self.lr, self.lr_schedule, progress, self.lr_end) if self.lr_schedule in FALLING else self.lr

    def make_mlp(self, name: str, inputs: int, outputs: int, role: Role | None = None) -> Any:
        """[B, inputs] -> [B, outputs]: the MLP that the settings describe for that role, or the module in its place."""
        from rlexp.nn.modules import ModuleNetwork, module_class
        from rlexp.nn.networks import MLP
        from rlexp.nn.residual import Residual

        role = role_of(name, role)
        key = NETWORK_KEYS[role]
        kind = getattr(self, key)
        kwargs = as_given(getattr(self, f"{key}_kwargs"))
        hidden = self.critic_hidden if role == "critic" and self.critic_hidden is not None else self.hidden
        if kind == "mlp":
            return MLP(name, inputs, hidden, outputs, self.activation, self.layer_norm, role)
        if kind == "residual":
            shape = {"width": max(hidden, default=64), "blocks": len(hidden), "activation": self.activation}
            return ModuleNetwork(name, inputs, outputs, role, Residual, shape | kwargs)
        return ModuleNetwork(name, inputs, outputs, role, module_class(f"algorithm.{key}", kind), kwargs)

    def make_encoder(self, name: str, spaces: Spaces, role: Role | None = None) -> Any:
        """An actor's does not see the keys in `critic_only`."""
        from rlexp.nn.encoders import make_encoder

        role = role_of(name, role)
        unseen = self.hidden_from(role, spaces)
        encoder = make_encoder(name, spaces, self.encoder, as_given(self.encoder_kwargs), unseen, self.raw_keys or ())
        encoder.role = role
        return encoder

    def make_trunk(self, name: str, spaces: Spaces) -> Any:
        """The actor's encoder, and the memory if there is one."""
        from rlexp.nn.memory import Memory
        from rlexp.nn.trunk import Trunk

        encoder = self.make_encoder(name, spaces, "actor")
        if not self.has_memory:
            return Trunk(encoder, None)
        return Trunk(encoder, Memory(self.memory, encoder.size, self.memory_size, self.longest_sequence()))

    @property
    def has_memory(self) -> bool:
        return self.memory != "none"

    def hidden_from(self, role: Role, spaces: Spaces) -> list[str]:
        """The keys of the observation that a network must not look at."""
        own = (self.critic_only or []) if role == "actor" else []
        return list(dict.fromkeys([*own, *spaces.hidden.get(role, ())]))

    def hidden_from_each(self, spaces: Spaces) -> dict[str, list[str]]:
        """By role, for those that it has."""
        has_critic = isinstance(self, OnPolicy | OffPolicyWithCritic)
        roles: list[Role] = ["actor", "critic"] if has_critic else ["actor"]
        return {role: self.hidden_from(role, spaces) for role in roles}

    @property
    def has_own_encoder(self) -> bool:
        return self.encoder not in (None, "cnn", "attention")

    def unstandardised(self, spaces: Spaces) -> Any:
        """[floats]: which numbers of a row the normaliser leaves alone. A whole number may be an embedding's index."""
        layout = spaces.layout
        if self.raw_keys is not None or not self.has_own_encoder:
            return layout.float_columns(part for part in layout.parts if set(part.path[:1]) & set(self.raw_keys or ()))
        return layout.float_columns(part for part in layout.parts if part.is_whole_box)

    @property
    def has_modules(self) -> bool:
        """Whether the actor or a critic is an `nn.Module`."""
        return (self.network, self.critic_network) != ("mlp", "mlp")

    def longest_sequence(self) -> int:
        return self.sequence_length

    def taken_keys(self) -> dict[str, str]:
        """The keys that will join each batch, each with the setting that brings it."""
        taken = dict.fromkeys(self.batch_keys, f"algorithm={self.name}")
        return taken | dict.fromkeys(("following", "slot") if self.has_memory else (), "algorithm.memory")

    def check(self, spaces: Spaces, batch_frames: int) -> None:
        """Refuse an env or a batch that the algorithm cannot work with."""

    def is_scheduled(self) -> bool:
        """Whether anything changes over `schedule_frames`."""
        return self.lr_schedule in FALLING


@dataclass
class OwnLoop:
    """A placeholder for the algorithm in runs of `delayed_launcher`, where the user writes the training loop."""

    name: str = "own_loop"


@dataclass
class OnPolicy(Algorithm):
    critic_lr: float | None = setting(
        None, "The critics' first learning rate, scheduled in proportion; null is `lr`.", above=0
    )
    critic_hidden: list[int] | None = setting(
        None, "Widths of the critics' hidden layers; null is `hidden`.", least=1, most=WIDEST, fixed=True
    )
    critic_only: list[str] = setting([], "Keys of a Dict observation that only the critics see.", fixed=True)
    critic_warmup_frames: int = setting(
        20_000,
        "With `init_from` an offline run: only critics learn this long, and the actor gathers pace as long again.",
        least=0,
    )
    gae_lambda: float = setting(0.95, "Trades the advantages' bias (0) for variance (1).", least=0, most=1)
    value_weight: float = setting(0.5, "Weight of the critic's squared error in the loss.", least=0)
    entropy_weight: float = setting(0.0, "Weight of the entropy bonus.", least=0)
    initial_log_std: float = setting(
        0.0, "Log of the first standard deviation, where the bounds are -1 and 1.", at_start=True
    )
    initial_weights: str = setting(
        "orthogonal",
        "Of an MLP; `uniform` is as in `torch.nn.Linear`, which starts nearer to a linear function.",
        choices=("orthogonal", "uniform"),
        at_start=True,
    )
    normalize_rewards: bool = setting(True, "Divide rewards by the spread of discounted returns.", fixed=True)
    settle: bool = setting(True, "Lower the rate to 0 as all episodes come to earn the same; not if it is adaptive.")
    symmetry: str | None = setting(
        None, "Import path of a function from observations and actions to their mirror images, which are learned too."
    )

    search_ranges: ClassVar[dict[str, str]] = {
        "gamma": GAMMAS,
        "gae_lambda": "interval(0.8,1)",
        "entropy_weight": "tag(log,interval(1e-4,5e-2))",
        "rollout_length": "choice(16,32,64,128)",
    }
    policy_class = "rlexp.algorithms.actor_critic:ActorPolicy"


@dataclass
class OffPolicy(Algorithm):
    hidden: list[int] = with_default(Algorithm, "hidden", [256, 256])
    activation: str = with_default(Algorithm, "activation", "relu")
    rollout_length: int = with_default(Algorithm, "rollout_length", 8)
    max_grad_norm: float | None = with_default(Algorithm, "max_grad_norm", None)
    normalize_observations: bool = with_default(Algorithm, "normalize_observations", False)
    batch_size: int = setting(256, "Transitions in one update, over all learners.", least=1, most=10_000_000)
    replay_capacity: int = setting(
        1_000_000, "Transitions that replay holds, over all learners.", least=1, most=2_000_000_000
    )
    warmup_frames: int = setting(5000, "Frames of uniformly random actions before the first update.", least=0)
    updates_per_frame: float = setting(1.0, "Optimiser steps for each frame after the warm-up.", above=0)
    n_step: int = setting(1, "Rewards summed before bootstrapping; fewer at a fragment's end.", least=1, fixed=True)
    sequence_length: int = with_default(Algorithm, "sequence_length", 16)
    burn_in: int = setting(
        8, "Earlier steps that a memory reads before each sequence from replay.", least=0, most=100_000
    )
    hindsight: int = setting(
        0, "Copies of each step of a goal env, with a goal that it reached later.", least=0, most=100
    )
    # It cannot change on resume, since replay holds rewards that are already discounted.
    gamma: float = setting(0.99, "Discount factor.", least=0, most=1, fixed=True)
    symmetry: str | None = with_default(OnPolicy, "symmetry", None)

    search_ranges: ClassVar[dict[str, str]] = {
        "gamma": GAMMAS,
        "n_step": "choice(1,3,5)",
        "batch_size": "choice(64,128,256)",
    }
    takes_demos = True

    def check(self, spaces: Spaces, batch_frames: int) -> None:
        if self.replay_capacity < self.batch_size:
            raise ConfigError(
                f"algorithm.replay_capacity={self.replay_capacity} cannot hold one batch. "
                f"Raise it to at least algorithm.batch_size={self.batch_size}."
            )
        if self.n_step > self.rollout_length:
            raise ConfigError(
                f"algorithm.n_step={self.n_step} does not fit in a fragment of {self.rollout_length} steps. "
                "Raise algorithm.rollout_length."
            )

    def longest_sequence(self) -> int:
        """With the burn-in, and the steps that its last targets look ahead to."""
        return self.burn_in + self.sequence_length + self.n_step + 1


@dataclass
class OffPolicyWithCritic(OffPolicy):
    """What SAC, frugal SAC and TD3 share."""

    critic_lr: float | None = with_default(OnPolicy, "critic_lr", None)
    critic_hidden: list[int] | None = with_default(OnPolicy, "critic_hidden", None)
    critic_only: list[str] = with_default(OnPolicy, "critic_only", [])
    tau: float = setting(0.005, "The share of the way that target networks move at each update.", above=0, most=1)

    search_ranges: ClassVar[dict[str, str]] = {"tau": "tag(log,interval(0.002,0.05))"}

    def check(self, spaces: Spaces, batch_frames: int) -> None:
        require_bounded_box(self, spaces)
        super().check(spaces, batch_frames)


@dataclass
class Offline(Algorithm):
    """What the algorithms that learn from a dataset alone share. Their actor is that of the on-policy ones."""

    max_grad_norm: float | None = with_default(Algorithm, "max_grad_norm", None)
    batch_size: int = with_default(OffPolicy, "batch_size", 256)
    initial_log_std: float = with_default(OnPolicy, "initial_log_std", 0.0)
    least_log_std: float = setting(-2.0, "The spread of continuous actions stays above this, to leave room to explore.")

    search_ranges: ClassVar[dict[str, str]] = {
        "batch_size": "choice(64,128,256,512)",
        "weight_decay": "tag(log,interval(1e-6,1e-2))",
    }
    takes_demos = True
    policy_class = OnPolicy.policy_class


@dataclass
class Student(Algorithm):
    """What an algorithm that learns from a teacher needs. Its actor is that of the on-policy ones."""

    teacher: str | None = setting(None, "A run, a checkpoint or a policy file. Checkpoints keep a copy.", fixed=True)
    critic_only: list[str] = setting([], "Keys of a Dict observation that only the teacher may see.", fixed=True)
    initial_log_std: float = setting(
        -2.3, "Log of the standard deviation with which the student acts, where the bounds are -1 and 1.", at_start=True
    )

    batch_keys = ("teacher_action",)
    policy_class = OnPolicy.policy_class


def require_bounded_box(algorithm: Algorithm, spaces: Spaces) -> None:
    if spaces.choices:
        raise ConfigError(
            f"algorithm={algorithm.name} needs continuous actions, but the env's are {spaces.action}. "
            f"Use algorithm=ppo{'' if spaces.mixed else ' or dqn'}."
        )
    if not spaces.bounded:
        raise ConfigError(
            f"algorithm={algorithm.name} squashes actions into bounds, but {spaces.action} is unbounded. "
            "Say how far actions may reach, as in env.action_scale=5, or use algorithm=ppo."
        )


def require_few_choices(algorithm: Algorithm, spaces: Spaces, most: int) -> None:
    if not spaces.discrete:
        raise ConfigError(
            f"algorithm={algorithm.name} needs discrete actions, but the env's are {spaces.action}. "
            f"Use algorithm={'' if spaces.mixed else 'sac, td3 or '}ppo."
        )
    if math.prod(spaces.choices) > most:
        raise ConfigError(
            f"algorithm={algorithm.name} values every combination of {spaces.action}, and takes at most {most}. "
            "Use algorithm=ppo, which chooses each part by itself."
        )


def check_algorithm(algorithm: Algorithm, spaces: Spaces, batch_frames: int) -> None:
    """The algorithm's own `check`, and what holds for every algorithm."""
    algorithm.check(spaces, batch_frames)
    of_the_policy = {"log_prob": "the policy"}
    of_the_policy |= dict.fromkeys(("state", "position") if algorithm.has_memory else (), "algorithm.memory")
    refuse_clashes((column.name for column in spaces.columns), algorithm.taken_keys() | of_the_policy)
    if (end := algorithm.lr_end) and algorithm.lr_schedule not in FALLING:
        raise ConfigError(
            f"algorithm.lr_end={end} would do nothing, since the rate is {algorithm.lr_schedule}. Say "
            "algorithm.lr_schedule=linear or cosine, or algorithm.lr_end=0."
        )
    for key in NETWORK_KEYS.values():
        kind = getattr(algorithm, key)
        if kind.isidentifier() and kind not in NETWORKS:
            raise ConfigError(f"algorithm.{key} cannot be {kind}. {suggest(kind, NETWORKS)} Or name a class.")
        if kind == "mlp" and getattr(algorithm, f"{key}_kwargs"):
            raise ConfigError(f"algorithm.{key}_kwargs would do nothing for mlp. Set algorithm.{key}, or use `hidden`.")
    if algorithm.hindsight:
        goal_columns(spaces)
    keys = list(dict.fromkeys(part.path[0] for part in spaces.layout.parts if part.path))
    for name, named in (("critic_only", algorithm.critic_only or []), ("raw_keys", algorithm.raw_keys or [])):
        for key in (key for key in named if key not in keys):
            hint = suggest(key, map(str, keys)) if isinstance(spaces.observation, Dict) else "It needs a Dict."
            raise ConfigError(f"algorithm.{name} names {key}, which the observation does not have. {hint}")
    if algorithm.raw_keys and not algorithm.has_own_encoder:
        raise ConfigError("algorithm.raw_keys is for an encoder of your own. Set algorithm.encoder, or leave it out.")
    if algorithm.critic_only and set(keys) <= set(algorithm.hidden_from("actor", spaces)):
        raise ConfigError("algorithm.critic_only names every key of the observation. Leave one for the actor.")
    if algorithm.symmetry:
        _check_symmetry(spaces)


def _check_symmetry(spaces: Spaces) -> None:
    if spaces.masks:
        raise ConfigError("algorithm.symmetry would not mirror the env's action masks. Leave it out.")
    if spaces.nested or any(part.one_hot() for part in spaces.layout.parts):
        raise ConfigError(
            "algorithm.symmetry mirrors observations made of Boxes, and actions that are no Dict or Tuple. The env "
            f"has {spaces}. Convert them in a wrapper."
        )
