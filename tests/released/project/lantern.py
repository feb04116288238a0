"""An env, an encoder and a callback of your own."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete


class Moth(gymnasium.Env):
    """Fly along a line to the nearest of some lanterns."""

    def __init__(self, lanterns: int = 3) -> None:
        self.observation_space = Dict(lanterns=Box(-2, 2, (lanterns, 1)), position=Box(-1, 1, (1,)))
        self.action_space = Discrete(3, start=-1)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.lanterns, self.position = self.np_random.uniform(-1, 1, self.observation_space["lanterns"].shape), 0.0
        return self.observe(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        self.position = float(np.clip(self.position + 0.05 * action, -1, 1))
        distance = abs(self.lanterns - self.position).min()
        return self.observe(), -distance, distance < 0.05, False, {"distance": distance}

    def observe(self) -> dict:
        return {"lanterns": self.lanterns - self.position, "position": [self.position]}


class SetEncoder(torch.nn.Module):
    """The same features whatever the order of the lanterns."""

    def __init__(self, observation_space: Dict, width: int = 16) -> None:
        super().__init__()
        self.each = torch.nn.Sequential(torch.nn.Linear(1, width), torch.nn.ReLU(), torch.nn.Linear(width, width))

    def forward(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.cat([self.each(observation["lanterns"]).amax(1), observation["position"]], 1)


class Arrivals:
    def on_episode_end(self, episode) -> dict[str, float]:
        return {"arrived": episode.info["distance"] < 0.05}
