"""The learner: networks, optimisers and statistics, and how they are stored."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlexp.algorithms.config import Algorithm
from rlexp.algorithms.demonstrations import Demonstrations
from rlexp.algorithms.policy import Weights, check_policy
from rlexp.core.arrays import Arrays, in_quickest_library, library_of, to_device
from rlexp.core.errors import ConfigError, distrust
from rlexp.core.fragment import Fragment
from rlexp.core.masks import MASK
from rlexp.core.seeds import derive_seed
from rlexp.core.spaces import Spaces
from rlexp.nn.compiler import Compiler, eager
from rlexp.nn.normalizers import LearningNormalizer, Moments
from rlexp.nn.optimizers import OptimizerSettings
from rlexp.nn.parameters import FlatParameters, Params, TargetParameters, change_of, changed_by
from rlexp.nn.step import Rows, Step
from rlexp.system.ranks import Ranks

STEPS_TO_JUDGE_MASKS = 100  # for a loss that is not run at every update


@dataclass
class Context:
    """What a learner is given besides its config."""

    spaces: Spaces
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    ranks: Ranks = field(default_factory=Ranks)
    compiler: Compiler = eager
    native: bool = False
    """Whether to use the row machine for all that it can run."""
    is_strict: bool = True
    """The value of `env.strict`."""
    has_lag: bool = False
    """Whether a batch may come from earlier weights than the learner's."""
    shares_a_gpu: bool = False
    """Whether fragments come from a simulator in this process, and are on the learner's GPU already."""


def optimizer_settings(config: Algorithm) -> OptimizerSettings:
    critic_share = (config.critic_lr or config.lr) / config.lr
    return OptimizerSettings(
        config.optimizer, config.optimizer_kwargs, config.weight_decay, config.adam_epsilon, critic_share
    )


class Learner(ABC):
    """A subclass declares its parts with `add_network`, `add_target` and `add_step`. All are checkpointed by name."""

    adam_epsilon = 1e-8
    needed_masks: tuple[str, ...] = (MASK, f"next_{MASK}")
    """If its batches hold any of these, some loss must use one."""
    obeys: tuple[str, ...] = ()
    """Those of `symmetry` and `adaptive` that it applies."""

    def __init__(self, config: Algorithm, context: Context) -> None:
        self.config: Any = config  # a subclass declares its own type
        asked = {"symmetry": config.symmetry, "adaptive": config.lr_schedule == "adaptive"}
        for name in (name for name in asked if asked[name] and name not in self.obeys):
            key = "symmetry" if name == "symmetry" else "lr_schedule=adaptive"
            raise ConfigError(f"{type(self).__name__} would ignore algorithm.{key}. Derive it from PPOLearner.")
        self.spaces = context.spaces
        self.device = context.device
        self.ranks = context.ranks
        self._compiler = context.compiler
        self._max_grad_norm = config.max_grad_norm
        self._optimizer_settings = optimizer_settings(config)
        self._is_native = context.native
        # Every rank starts from the same weights, but draws its own minibatches and noise.
        self.generator = torch.Generator().manual_seed(derive_seed(context.seed, "weights"))
        self.rng = np.random.default_rng(derive_seed(context.seed, "learner", self.ranks.rank))
        self.normalizer = LearningNormalizer(
            self.spaces.layout, config.normalize_observations, self.device, config.unstandardised(self.spaces)
        )
        self.networks: dict[str, FlatParameters] = {}
        self.steps: dict[str, Step] = {}
        self.normalizers: dict[str, Moments] = {"observation": self.normalizer}
        self.updates = 0
        self._demos: Demonstrations | None = None
        self._demo_share = 0.0
        self._frames_since_cloned: int | None = None
        policy = config.make_policy(self.spaces, torch.device("cpu"))
        check_policy(config, policy)
        self.declared_columns = tuple(policy.declared_columns)
        self._policy_shapes = {name: list(x.shape) for name, x in policy.parameters.named.items()}
        self._policy_trained = list(policy.parameters.trained)
        self._published_networks: list[FlatParameters] = []
        self._is_strict = context.is_strict
        self._seed = context.seed
        self._batches = 0
        self._has_judged_masks = not self.spaces.masks

    @abstractmethod
    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        """Learn from this rank's part of a batch; `progress` runs from 0 to 1 for schedules. Returns metrics."""

    @property
    def warming_up(self) -> bool:
        """Whether collectors should act at random."""
        return False

    def reads_tensors(self) -> bool:
        """Whether `update` can take fragments that have stayed on its GPU. If not, it gets copies on the host."""
        return False

    def blank_policy(self) -> Any:
        """A policy on the CPU that can `load` this learner's `weights`."""
        policy = self.config.make_policy(self.spaces, torch.device("cpu"))
        if self._is_native or self.device.type != "cpu":
            policy.use_row_machine()
        return policy

    def blank_fragment(self) -> Fragment:
        """Padding, with which a rank that has no data takes part in an update."""
        return Fragment.blank(self.spaces, self.declared_columns)

    def add_demonstrations(self, pieces: Iterable[Arrays], most_steps: int, share: float) -> None:
        """Hold a dataset, and let the normaliser see it. Every rank holds all of it."""
        gamma = self.config.gamma
        n_step = getattr(self.config, "n_step", 1)
        self._demos = Demonstrations(most_steps, self.spaces, self.declared_columns, gamma, n_step)
        self._demo_share = share
        for observations in self._demos.add(pieces):
            if len(observations):
                self.normalizer.update(torch.from_numpy(observations), Ranks())

    def add_network(self, name: str, initial: Mapping[str, Tensor], published: bool = False) -> FlatParameters:
        """Each parameter of the policy gets its value from the one with the same name in a `published` network."""
        self.networks[name] = FlatParameters(initial, self.device)
        if published:
            self._published_networks.append(self.networks[name])
        return self.networks[name]

    def add_target(self, name: str, source: FlatParameters, only: Iterable[str] | None = None) -> TargetParameters:
        """A target network for `source`, or for `only` some of its parameters."""
        target = self.networks[name] = TargetParameters(source, only or source.named)
        return target

    def add_step(self, name: str, loss: Callable[..., Rows], trained: FlatParameters, *fixed: FlatParameters) -> Step:
        """An optimiser of `trained`. The loss is called with a batch, `trained`, and then each of `fixed`."""
        options: dict[str, Any] = {"max_grad_norm": self._max_grad_norm, "epsilon": self.adam_epsilon}
        options |= {"optimizer": self._optimizer_settings, "native": self._is_native}
        if type(self).after_step is not Learner.after_step:
            options["after"] = functools.partial(self.after_step, name)
        self.steps[name] = Step(loss, trained, fixed, ranks=self.ranks, compiler=self._compiler, **options)
        return self.steps[name]

    def after_step(self, name: str, params: Params) -> None:  # noqa: B027 (most learners need none)
        """Called each time that the step `name` has moved `params`, which it may change in place."""

    def tensor(self, value: float | np.ndarray) -> Tensor:
        return to_device(torch.as_tensor(value, dtype=torch.float32), self.device)

    def noise(self, *shape: int) -> Tensor:
        return to_device(torch.from_numpy(self.rng.standard_normal(shape, np.float32)), self.device)

    def weights(self) -> Weights:
        """What the policy loads. It is a copy, since the optimiser goes on writing while collectors read."""
        weights = {"parameters": torch.cat(self._published_vectors).cpu(), **self.normalizer.tensors("normalizer.")}
        for name in self._published.keys() - self._policy_trained:
            value = self._published[name]
            kind = torch.float32 if value.dtype == torch.bfloat16 else value.dtype  # which NumPy lacks
            weights[f"untrained/{name}"] = value.to("cpu", kind, copy=True)
        if not self.spaces.discrete:  # a resumed run keeps the scaling that it was trained with
            weights["action_scaling"] = torch.from_numpy(np.array(self.spaces.scaling()[:2]))
        return weights

    @functools.cached_property
    def _published_vectors(self) -> list[Tensor]:
        return [self._published[name].view(-1) for name in self._policy_trained]

    @functools.cached_property
    def _published(self) -> dict[str, Tensor]:
        """The values of the policy's parameters. If no network is marked as published, all are searched."""
        networks = self._published_networks or list(self.networks.values())
        found = {name: x for network in reversed(networks) for name, x in network.named.items()}
        for name, shape in self._policy_shapes.items():
            if name not in found or list(found[name].shape) != shape:
                raise ConfigError(
                    f"The policy has a parameter {name} of shape {shape}, which {type(self).__name__} does not "
                    f"publish. It has {', '.join(f'{name} {list(x.shape)}' for name, x in found.items())}. Give both "
                    "the same names and shapes, and pass published=True to add_network."
                )
        return {name: found[name] for name in self._policy_shapes}

    def divergence(self) -> str | None:
        """Name the first loss, weight or statistic that is NaN or infinite. None if all are finite."""
        places = {f"the {name} normaliser": each.variance for name, each in self.normalizers.items()}
        places |= {f"the optimiser of {name}": each.largest_state() for name, each in self.steps.items()}
        places |= {f"the weights of {name}": each.flat for name, each in self.networks.items()}
        values = {name: in_quickest_library(x) for name, x in places.items()}
        stored = (name for name, x in values.items() if not library_of(x).isfinite(x).all())
        return next(filter(None, (step.fault for step in self.steps.values())), None) or next(stored, None)

    def state_dict(self) -> dict[str, Any]:
        """What every rank has in common, as nested dicts of tensors and JSON values."""
        return {
            "networks": {name: network.state_dict() for name, network in self.networks.items()},
            "normalizers": {name: moments.state_dict() for name, moments in self.normalizers.items()},
            "optimizers": {name: step.state_dict() for name, step in self.steps.items()},
            "updates": self.updates,
            "batches": self._batches,
            "rng": self.rng.bit_generator.state,
            "frames_since_cloned": self._frames_since_cloned,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, network in self.networks.items():
            network.load_state_dict(network.of_seed_0 | state["networks"][name])
        for name, moments in self.normalizers.items():
            moments.load_state_dict(state["normalizers"][name])
        for name, step in self.steps.items():
            step.load_state_dict(state["optimizers"][name])
        self.updates = state["updates"]
        self._batches = state["batches"]
        self._frames_since_cloned = state["frames_since_cloned"]
        bits = np.random.PCG64()
        bits.state = state["rng"]  # this is rank 0's state, and the other ranks jump ahead from it
        self.rng = np.random.Generator(bits.jumped(self.ranks.rank) if self.ranks.rank else bits)

    def start_from(self, parameters: Mapping[str, Tensor], normalizers: Mapping[str, Mapping[str, Any]]) -> None:
        """For `init_from`: copy each parameter and statistic that has the same name here, into targets too."""
        for network in self.networks.values():
            network.load_state_dict({**network.named, **parameters})
        for name in self.normalizers.keys() & normalizers.keys():
            self.normalizers[name].load_state_dict(normalizers[name])

    def start_from_clone(self, parameters: Mapping[str, Tensor], normalizer: Mapping[str, Any]) -> None:
        """For `init_from` an offline run. Its statistics are kept for good, since new ones would change the policy."""
        self.start_from(parameters, {"observation": {**normalizer, "count": 1e15}})
        self._frames_since_cloned = 0

    def paced_update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        """`update`, with all that surrounds it."""
        if not (self.reads_tensors() and all(each.device == self.device for each in fragments)):
            fragments = [each.on_host() for each in fragments]
        with self._seeding_torch(), self._averaging_buffers():
            metrics = self._paced_update(fragments, progress)
        if not self._has_judged_masks:
            self._judge_masks()
        return metrics

    @contextmanager
    def _seeding_torch(self) -> Iterator[None]:
        """Dropout draws from torch's global generator. So a seed gives one result, whether or not the run resumes."""
        seed = derive_seed(self._seed, "torch", self.ranks.rank, self._batches)
        self._batches += 1
        before = torch.default_generator.get_state()  # fork_rng does the same, at 1% of a small run's time
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        try:
            yield
        finally:
            torch.default_generator.set_state(before)

    @contextmanager
    def _averaging_buffers(self) -> Iterator[None]:
        """Each rank's buffers follow its own data. All then move by the mean change, which leaves constants exact."""
        buffers = [x for network in self.networks.values() for x in network.buffers.values() if self.ranks.size > 1]
        before = [x.clone() for x in buffers]
        yield
        if buffers:
            changes = torch.cat([change_of(x, old).reshape(-1) for x, old in zip(buffers, before, strict=True)])
            means = (self.ranks.sum(changes) / self.ranks.size).split([x.numel() for x in buffers])
            for x, old, mean in zip(buffers, before, means, strict=True):
                x.copy_(changed_by(old, mean.view(x.shape)))

    def _judge_masks(self) -> None:
        """A loss that ignores masks learns the values or the odds of actions that were never open."""
        guards = [step.guard for step in self.steps.values()]
        if not all(guard.given_keys for guard in guards) and self.updates < STEPS_TO_JUDGE_MASKS:
            return
        self._has_judged_masks = True
        given = [key for key in self.needed_masks if any(key in guard.given_keys for guard in guards)]
        if given and not any(guard.used_keys.intersection(given) for guard in guards):
            distrust(
                self._is_strict,
                "ignored-masks",
                f"The env gives action masks, and no loss of {type(self).__name__} uses batch[{given[0]!r}]. Apply it "
                "with rlexp.extend.distributions.masked. If the learner applies masks elsewhere, set needed_masks = () "
                "on its class. To train without masks, say env.action_mask=false.",
            )

    def _paced_update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        """A cloned policy is held back at first, since fresh critics would lead it astray."""
        if (seen := self._frames_since_cloned) is None:
            return self.update(fragments, progress)
        pace = min(1.0, max(0.0, (self.warmups_since_cloned or 0) - 1))
        updates = self.updates
        held = [x for x in self._published.values() if x.is_floating_point() and pace < 1]
        before = [x.clone() for x in held]
        metrics = self.update(fragments, progress)
        for x, old in zip(held, before, strict=True):
            x.copy_(x.where(x == old, old.lerp(x, pace)))
        frames = int(self.ranks.total(sum(fragment.frames for fragment in fragments))[0])
        self._frames_since_cloned = seen + (frames if self.updates > updates else 0)
        return metrics | {"actor_pace": pace}

    @property
    def warmups_since_cloned(self) -> float | None:
        """How often `critic_warmup_frames` have passed since learning began. None if it did not start from a clone."""
        if self._frames_since_cloned is None:
            return None
        patience = self.config.critic_warmup_frames
        return self._frames_since_cloned / patience if patience else math.inf

    def replay_rows(self) -> dict[str, Tensor]:
        """This rank's replay for a checkpoint: tensors with a row for each transition, `shared/*`, and `oldest`."""
        return {}

    def restore_replay(self, rows: Mapping[str, Tensor]) -> None:  # noqa: B027 (on-policy learners have none)
        """Add rows that `replay_rows` gave on any rank, oldest first."""
