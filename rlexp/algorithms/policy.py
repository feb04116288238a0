"""The policy: all of an algorithm that a collector holds."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlexp.algorithms.config import Algorithm
from rlexp.core.errors import ConfigError
from rlexp.core.fragment import Fragment, section
from rlexp.core.spaces import Spaces
from rlexp.nn.encoders import Encoder
from rlexp.nn.networks import MLP
from rlexp.nn.normalizers import ObservationNormalizer
from rlexp.nn.parameters import FlatParameters, Params

Weights = Mapping[str, Tensor]
"""What a learner publishes: the policy's flat `parameters`, and `normalizer.*`."""


@dataclass
class Exploration:
    """Where in the run a collector is. The defaults describe a finished run."""

    rng: np.random.Generator
    warming_up: bool = False
    progress: float = 1.0
    collector: int = 0
    collectors: int = 1


class Policy(ABC):
    def __init__(
        self, config: Algorithm, spaces: Spaces, device: torch.device, layout: Params, encoder: Encoder
    ) -> None:
        """`layout` gives the parameters' names and shapes, in the order in which the learner's start."""
        self.spaces, self.device, self.encoder = spaces, device, encoder
        self.parameters = FlatParameters(layout, device)
        self.normalizer = ObservationNormalizer(spaces.layout, config.normalize_observations, device)
        plain = device.type == "cpu" and type(encoder) is Encoder
        self._arrays = {name: x.numpy() for name, x in self.parameters.named.items()} if plain else {}

    @abstractmethod
    def act(self, observation: np.ndarray, exploration: Exploration | None) -> tuple[np.ndarray, np.ndarray | float]:
        """Raw observations [N, D] -> actions and their log-probabilities; deterministic without `exploration`.

        An algorithm that never reads the log-probabilities gives 0.
        """

    def greedy(self, params: Params, features: Tensor) -> Tensor:
        """`act` with no exploration, in torch, from the encoder's output. Only `rlexp export` needs it."""
        raise ConfigError(f"{type(self).__name__} cannot be exported. Give it a `greedy` method.")

    def prepare(self, fragment: Fragment) -> None:  # noqa: B027 (most policies add nothing)
        """Add to a finished fragment's `extras` what is better computed on the collector."""

    def load(self, weights: Weights) -> None:
        self.parameters.flat.copy_(weights["parameters"])
        self.normalizer.load_state_dict(section(weights, "normalizer."))

    def forward(self, network: MLP, observation: np.ndarray) -> np.ndarray:
        """For raw observations, the output of a network that follows the encoder."""
        if self._arrays and len(observation) <= network.small_batch:
            return network.in_numpy(self._arrays, self.normalizer.in_numpy(observation))
        inputs = self.normalizer(torch.from_numpy(observation).to(self.device))
        params = self.parameters.named
        with torch.no_grad():
            return network(params, self.encoder(params, inputs)).cpu().numpy()
