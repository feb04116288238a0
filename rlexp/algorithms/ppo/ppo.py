"""PPO: several epochs of minibatches on a clipped objective."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from rlexp.algorithms.actor_critic import ActorCriticLearner
from rlexp.algorithms.config import scheduled
from rlexp.algorithms.ppo.config import PPO
from rlexp.algorithms.returns import gae
from rlexp.nn.parameters import Params
from rlexp.nn.step import Batch, Rows


class PPOLearner(ActorCriticLearner):
    config: PPO

    def loss(self, batch: Batch, params: Params) -> Rows:
        log_prob, entropy, value = self.model.evaluate(params, batch["observation"], batch["action"])
        log_ratio = log_prob - batch["log_prob"]
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - batch["clip"], 1 + batch["clip"])
        surrogate = torch.minimum(ratio * batch["advantage"], clipped * batch["advantage"])
        loss, diagnostics = self.model.total_loss(batch, -surrogate, entropy, value)
        with torch.no_grad():
            return loss, {**diagnostics, "kl": ratio - 1 - log_ratio, "clip_fraction": (ratio != clipped).float()}

    def estimate(self, steps: TensorDict) -> tuple[Tensor, Tensor]:
        """Advantages and the critic's targets, each [T, N]."""
        advantage = gae(steps, self.config.gamma, self.config.gae_lambda)
        return advantage, advantage + steps["value"]

    def learn(self, steps: TensorDict, lr: float, progress: float) -> dict[str, float]:
        config, valid = self.config, steps["valid"]
        advantage, target = self.estimate(steps)
        moments, explained = self.advantage_statistics(advantage[valid], target[valid], steps["value"][valid])
        if config.normalize_advantages:
            advantage = (advantage - float(moments.mean[0])) / (math.sqrt(moments.variance[0]) + 1e-8)
        rows = self.model.rows(steps, advantage, target)
        clip = self.tensor(scheduled(config.clip, config.clip_schedule, progress))
        # From the batch of all ranks, so that each takes the same number of steps however much it holds.
        count = math.ceil(moments.count / config.minibatch_size)
        for _ in range(config.epochs):
            for minibatch in self._minibatches(rows, valid, count):
                self.step({**minibatch, "clip": clip}, lr)
            self.updates += count
            metrics = self.step.report()
            if config.target_kl and metrics["kl"] > config.target_kl:
                break
        return {**metrics, "explained_variance": explained}

    def _minibatches(self, rows: Batch, valid: Tensor, count: int) -> Iterator[Batch]:
        """The valid rows, shuffled and dealt into `count` minibatches that are padded to one size."""
        chosen = self.rng.permutation(np.flatnonzero(valid.cpu().numpy()))
        size = max(1, math.ceil(len(chosen) / count))
        index = torch.as_tensor(np.resize(chosen, (size, count)).T.copy(), device=self.device)
        dealt = {key: value[index] for key, value in rows.items()}
        dealt["weight"] = self.tensor((np.arange(size * count) < len(chosen)).reshape(size, count).T.copy())
        for parts in zip(*dealt.values(), strict=True):
            yield dict(zip(dealt, parts, strict=True))
