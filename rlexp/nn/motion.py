"""An encoder for stacked pictures, which looks at what has moved."""

import math

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn

from rlexp.core.errors import ConfigError
from rlexp.nn.encoders import LARGE

SMALLEST_SIDE = 36


class MotionEncoder(nn.Module):
    """The network of Mnih et al. (2015), on the newest picture and on the change from each picture to the next.

    A ball of a few pixels is faint beside a background that never changes. The changes hold nothing else, so they can
    be magnified by `gain`.
    """

    def __init__(self, space: Space, gain: float = 8.0) -> None:
        super().__init__()
        shape = space.shape or ()
        if not isinstance(space, Box) or len(shape) != 3 or shape[0] < 2 or min(shape[1:]) < SMALLEST_SIDE:
            raise ConfigError(f"it needs a stack of grey pictures [2 or more, H, W], of {SMALLEST_SIDE} pixels a side")
        self._gain = gain
        channels, *sides = shape
        convolutions, features = LARGE
        layers: list[nn.Module] = []
        for outputs, kernel, stride in convolutions:
            layers += [nn.Conv2d(channels, outputs, kernel, stride), nn.ReLU()]
            channels, sides = outputs, [(side - kernel) // stride + 1 for side in sides]
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * math.prod(sides), features), nn.ReLU())
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.orthogonal_(layer.weight, math.sqrt(2))
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]

    def forward(self, pictures: Tensor) -> Tensor:
        newest = pictures[:, -1:]
        changes = self._gain * (pictures[:, 1:] - pictures[:, :-1])
        x = torch.cat([newest - newest.mean((2, 3), keepdim=True), changes], 1)
        return self.layers(x.contiguous(memory_format=torch.channels_last))
