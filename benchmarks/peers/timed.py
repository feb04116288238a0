"""The stopwatch as a callback of Stable-Baselines3."""

from stable_baselines3.common.callbacks import BaseCallback
from stopwatch import Stopwatch


class Timed(BaseCallback):
    def __init__(self, frames_before_learning: int) -> None:
        super().__init__()
        self._stopwatch, self._before, self._done = Stopwatch(), frames_before_learning, False

    def _on_rollout_start(self) -> None:
        if self.num_timesteps > self._before:
            self._done = self._stopwatch.is_done(self.num_timesteps)

    def _on_step(self) -> bool:
        return not self._done
