"""The policy: the part of an algorithm that acts. Collectors, evaluation and gateways each hold a copy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlexp.algorithms.config import Algorithm
from rlexp.core.arrays import Arrays
from rlexp.core.columns import LOG_PROB, Column, refuse_clashes
from rlexp.core.errors import ConfigError
from rlexp.core.fragment import Fragment
from rlexp.core.masks import MASK
from rlexp.core.spaces import Spaces
from rlexp.nn.encoders import Encoder, Selecting
from rlexp.nn.memory import POSITIONS, Memory
from rlexp.nn.networks import MLP, SMALL
from rlexp.nn.normalizers import ObservationNormalizer
from rlexp.nn.parameters import FlatParameters, Params
from rlexp.nn.trunk import Trunk

Weights = Mapping[str, Tensor]
"""What a learner publishes: the policy's flat `parameters`, `normalizer.*`, and any `action_scaling`."""


@dataclass
class Exploration:
    """What a policy needs to explore: a random generator, the run's progress, and which collector it is in."""

    rng: np.random.Generator
    warming_up: bool = False
    progress: float = 1.0
    collector: int = 0
    collectors: int = 1
    noise: np.ndarray | None = None
    """This step's draw [N, A] of the correlated noise that the policy's `noise_kind` asks for."""

    def normal(self, shape: tuple[int, ...]) -> np.ndarray:
        """Standard normal noise for actions [N, A]."""
        return self.rng.standard_normal(shape, np.float32) if self.noise is None else self.noise

    def uniform(self, shape: tuple[int, ...]) -> np.ndarray:
        """Actions [N, A] that are uniform from -1 to 1, and correlated as the noise is."""
        if self.noise is None:
            return self.rng.uniform(-1, 1, shape).astype(np.float32)
        return torch.erf(torch.from_numpy(self.noise) / 2**0.5).numpy()


class Policy:
    """A subclass defines `act`. If it has a memory or records columns while it acts, it defines `act_with_state`."""

    declared_columns: Sequence[Column] = (LOG_PROB,)
    """What this policy records for the loss. Each column gets its values from acting, or else from `prepare`."""
    unseen_keys: Sequence[str] = ()
    """Keys of the observation that only the critic sees."""
    noise_kind = "white"
    """How `Exploration.normal` is correlated within an episode: `white`, `pink` or `ou`."""

    def __init__(
        self, config: Algorithm, spaces: Spaces, device: torch.device, layout: Params, encoder: Encoder
    ) -> None:
        """`layout` gives the names and shapes of the parameters. The learner publishes their values."""
        self.spaces, self.device, self.encoder = spaces, device, encoder
        self.parameters = FlatParameters(layout, device)
        self.normalizer = ObservationNormalizer(spaces.layout, config.normalize_observations, device)
        self.unseen_keys = config.unseen_keys
        self._seen = encoder.index if isinstance(encoder, Selecting) else slice(None)
        plain = device.type == "cpu" and type(encoder.inner if isinstance(encoder, Selecting) else encoder) is Encoder
        is_fast = plain and not spaces.layout.images
        self.is_small = is_fast and len(self.parameters.flat) <= SMALL
        """Whether it is a small network on plain numbers, which the row machine runs faster than torch does."""
        self._arrays = {name: x.numpy() for name, x in self.parameters.named.items()} if is_fast else {}

    def act(self, observation: np.ndarray, exploration: Exploration | None) -> tuple[np.ndarray, np.ndarray | float]:
        """Raw observations [N, D] -> actions and their log-probabilities, which may be 0 if nothing reads them.

        With no `exploration`, the actions are deterministic.
        """
        raise ConfigError(f"{type(self).__name__} cannot act. Give it an `act` or an `act_with_state` method.")

    def initial_state(self) -> Arrays:
        """What `act_with_state` remembers about one env at the start of an episode."""
        return {}

    def act_with_state(self, inputs: Arrays, state: Arrays, exploration: Exploration | None) -> tuple[Any, Arrays]:
        """Returns a dict of `action` and declared columns, and the next state. Each array has a row for each env.

        `inputs` holds the raw `observation` and the env's columns.
        """
        action, log_prob = self.act(inputs["observation"], exploration)
        return {"action": action, "log_prob": log_prob}, state

    @property
    def is_plain(self) -> bool:
        """Whether it has no state, and records nothing but log-probabilities. Then acting takes a shorter way."""
        return type(self).act_with_state is Policy.act_with_state

    def greedy(self, params: Params, features: Tensor) -> Tensor:
        """The deterministic action in torch, from the encoder's output. Only `rlexp export` needs it."""
        raise ConfigError(f"{type(self).__name__} cannot be exported. Give it a `greedy` method.")

    def prepare(self, fragment: Fragment) -> None:
        """Add declared columns or attachments to a finished fragment, before it leaves the collector."""

    def revise(self, rows: Arrays) -> None:
        """Hindsight has given these rows for replay other goals. Mend any declared column that depends on the goal."""

    def use_row_machine(self) -> None:
        """Called on a collector's policy, if the run uses the row machine."""

    def load(self, weights: Weights) -> None:
        self.parameters.flat.copy_(weights["parameters"])
        self.normalizer.load_tensors(weights, "normalizer.")
        if "action_scaling" in weights:
            self.spaces.set_scaling(*weights["action_scaling"].numpy())

    def forward(self, network: MLP, observation: np.ndarray) -> np.ndarray:
        """Run the normaliser, the encoder and then `network` on raw observations [N, D]."""
        if self._arrays and len(observation) <= network.small_batch:
            return network.in_numpy(self._arrays, self.normalizer.in_numpy(observation)[:, self._seen])
        inputs = self.normalizer(torch.from_numpy(observation).to(self.device))
        params = self.parameters.named
        with torch.no_grad():
            return network(params, self.encoder(params, inputs)).cpu().numpy()


class NetworkPolicy(Policy):
    """A trunk and one network, with masks and memory if the run has them. A subclass defines `choose`."""

    def __init__(
        self, config: Algorithm, spaces: Spaces, device: torch.device, layout: Params, trunk: Trunk, head: MLP
    ) -> None:
        super().__init__(config, spaces, device, layout, trunk.encoder)
        self.trunk, self._head, self.memory = trunk, head, trunk.memory
        self.declared_columns = (*self.declared_columns, *(self.memory.columns if self.memory else ()))

    def choose(self, output: np.ndarray, mask: np.ndarray | None, exploration: Exploration | None) -> tuple[Any, Any]:
        """The network's output [N, ...] -> actions that the mask allows, and their log-probabilities."""
        raise NotImplementedError

    def act(self, observation: np.ndarray, exploration: Exploration | None) -> tuple[np.ndarray, np.ndarray | float]:
        if self.memory or self.spaces.masks:
            raise ConfigError(f"{type(self).__name__} calls `act`, which knows no masks or memory. Call `choose`.")
        return self.choose(self.forward(self._head, observation), None, exploration)

    @property
    def is_plain(self) -> bool:
        return not self.memory and type(self).act_with_state is NetworkPolicy.act_with_state

    def initial_state(self) -> Arrays:
        return {"state": self.memory.columns[0].zeros(), "position": np.array(-1)} if self.memory else {}

    def act_with_state(self, inputs: Arrays, state: Arrays, exploration: Exploration | None) -> tuple[Any, Arrays]:
        if not (self.memory or self.spaces.masks):
            return super().act_with_state(inputs, state, exploration)
        if self.memory:
            position = state["position"]
            if exploration and position.min() < 0:
                position = np.where(position < 0, exploration.rng.integers(POSITIONS, size=len(position)), position)
            recorded = {"state": state["state"], "position": position}
            output, following = self._recall(self.memory, inputs["observation"], state["state"])
            state = {**state, "state": following, "position": position + (position >= 0)}
        else:
            output, recorded = self.forward(self._head, inputs["observation"]), {}
        action, log_prob = self.choose(output, inputs[MASK] if self.spaces.masks else None, exploration)
        return {"action": action, "log_prob": log_prob, **recorded}, state

    def _recall(self, memory: Memory, observation: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `forward`, through the memory. It also returns the next state."""
        if self._arrays and len(observation) <= min(self._head.small_batch, SMALL // (4 * memory.size**2)):
            seen = self.normalizer.in_numpy(observation)[:, self._seen]
            state = memory.step(self._arrays, seen, state)
            return self._head.in_numpy(self._arrays, np.hstack([seen, state[:, : memory.size]])), state
        params, (rows, before) = (
            self.parameters.named,
            (torch.from_numpy(x).to(self.device) for x in (observation, state)),
        )
        with torch.no_grad():
            features, after = self.trunk.step(params, self.normalizer(rows), before)
            return self._head(params, features).cpu().numpy(), after.cpu().numpy()


def check_policy(config: Algorithm, policy: Policy) -> None:
    """Refuse masks, memory or `critic_only` if a policy of the user's would ignore them, and clashing columns."""
    refuse_clashes((column.name for column in policy.declared_columns), config.taken_keys())
    kind, is_network = type(policy), isinstance(policy, NetworkPolicy)
    acts_alone = kind.act is not NetworkPolicy.act if is_network else kind.act_with_state is Policy.act_with_state
    is_ignored = {
        "env.action_mask": policy.spaces.masks and acts_alone,
        "algorithm.memory": config.has_memory and (acts_alone or not getattr(policy, "memory", None)),
        "algorithm.critic_only": config.unseen_keys and not isinstance(policy.encoder, Selecting),
    }
    for key in filter(is_ignored.get, is_ignored):
        raise ConfigError(
            f"{kind.__name__} would ignore {key}. Derive it from rlexp.extend.NetworkPolicy, with config.make_trunk, "
            "and define `choose` in the place of `act`." + (" Or say env.action_mask=false." if "mask" in key else "")
        )
