"""The policy: the part of an algorithm that acts. Collectors, evaluation and gateways each hold a copy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlexp.algorithms.config import Algorithm
from rlexp.core.arrays import Arrays
from rlexp.core.columns import LOG_PROB, Column
from rlexp.core.errors import ConfigError
from rlexp.core.fragment import Fragment
from rlexp.core.spaces import Spaces
from rlexp.nn.encoders import Encoder
from rlexp.nn.networks import MLP
from rlexp.nn.normalizers import ObservationNormalizer
from rlexp.nn.parameters import FlatParameters, Params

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
    noise_kind = "white"
    """How `Exploration.normal` is correlated within an episode: `white`, `pink` or `ou`."""

    def __init__(
        self, config: Algorithm, spaces: Spaces, device: torch.device, layout: Params, encoder: Encoder
    ) -> None:
        """`layout` gives the names and shapes of the parameters. The learner publishes their values."""
        self.spaces, self.device, self.encoder = spaces, device, encoder
        self.parameters = FlatParameters(layout, device)
        self.normalizer = ObservationNormalizer(spaces.layout, config.normalize_observations, device)
        plain = device.type == "cpu" and type(encoder) is Encoder
        self._arrays = {name: x.numpy() for name, x in self.parameters.named.items()} if plain else {}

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

    def greedy(self, params: Params, features: Tensor) -> Tensor:
        """The deterministic action in torch, from the encoder's output. Only `rlexp export` needs it."""
        raise ConfigError(f"{type(self).__name__} cannot be exported. Give it a `greedy` method.")

    def prepare(self, fragment: Fragment) -> None:
        """Add declared columns or attachments to a finished fragment, before it leaves the collector."""

    def load(self, weights: Weights) -> None:
        self.parameters.flat.copy_(weights["parameters"])
        self.normalizer.load_tensors(weights, "normalizer.")
        if "action_scaling" in weights:
            self.spaces.set_scaling(*weights["action_scaling"].numpy())

    def forward(self, network: MLP, observation: np.ndarray) -> np.ndarray:
        """Run the normaliser, the encoder and then `network` on raw observations [N, D]."""
        if self._arrays and len(observation) <= network.small_batch:
            return network.in_numpy(self._arrays, self.normalizer.in_numpy(observation))
        inputs = self.normalizer(torch.from_numpy(observation).to(self.device))
        params = self.parameters.named
        with torch.no_grad():
            return network(params, self.encoder(params, inputs)).cpu().numpy()
