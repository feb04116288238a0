"""What the off-policy algorithms share: replay, the warm-up, and a set number of updates for each frame."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlexp.algorithms.config import Algorithm, OffPolicy
from rlexp.algorithms.learner import Context, Learner
from rlexp.algorithms.replay import Replay
from rlexp.algorithms.returns import n_step_transitions
from rlexp.algorithms.symmetry import Symmetry
from rlexp.core.arrays import as_tensors, section, to_device
from rlexp.core.errors import ConfigError
from rlexp.core.fragment import Fragment
from rlexp.core.spaces import Spaces
from rlexp.nn.outliers import RewardGuard
from rlexp.nn.parameters import Params

RELABELLED = "hindsight/"  # the prefix of a fragment's attachments that are more rows for replay
BURST_NUMBERS = 2**18  # in the observations of the batches that are drawn together


class OffPolicyLearner(Learner):
    config: OffPolicy

    obeys = ("symmetry",)

    def __init__(self, config: OffPolicy, context: Context) -> None:
        super().__init__(config, context)
        capacity = math.ceil(config.replay_capacity / self.ranks.size)
        gpu = self.device if context.shares_a_gpu else None
        self.replay = Replay(capacity, self.spaces, self.declared_columns, gpu)
        self._symmetry = Symmetry(config.symmetry, self.spaces) if config.symmetry else None
        self.batch_size = max(1, len(self.ranks.share(config.batch_size)))
        self._has_memory = config.has_memory
        if self._has_memory:  # the most rows that the drawn sequences can have
            self.batch_size = math.ceil(self.batch_size / config.sequence_length) * config.longest_sequence()
        self._frames = 0  # over all ranks
        self._owed = 0.0  # the fraction of an update that is carried over
        self._pretrained = False
        self._reward_guard = RewardGuard()
        self._row_weight = np.zeros(0)

    def learn(self, lr: float, progress: float) -> None:
        """Take one optimiser step on `self.sample()`. A subclass defines this or `learn_many`."""
        self.learn_many(1, lr, progress)

    def learn_many(self, count: int, lr: float, progress: float) -> None:
        """Take `count` steps on `self.samples(count)`, which is faster than taking them one by one."""
        raise ConfigError(f"{type(self).__name__} cannot learn. Give it a `learn` or a `learn_many` method.")

    def longest_burst(self) -> int:
        """The most steps that `learn_many` may be asked for now."""
        kind = type(self)
        if self._has_memory or kind.learn is not OffPolicyLearner.learn or kind.sample is not OffPolicyLearner.sample:
            return 1
        return max(1, BURST_NUMBERS // (self.batch_size * self.spaces.layout.size))

    @property
    def draws(self) -> int:
        """The rows that are drawn for a batch. With a memory, each brings its sequence along."""
        return self.batch_size // self.config.longest_sequence() if self._has_memory else self.batch_size

    @property
    def warming_up(self) -> bool:
        return self._frames < self.config.warmup_frames and not self._pretrained

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        config = self.config
        stored = [self.store(fragment) for fragment in fragments]
        observations = torch.cat([rows["observation"] for rows in stored])
        # Hindsight's goals may lie far from every real one, so the statistics must see them too.
        copies = [each.extras[key] for each in fragments if (key := RELABELLED + "observation") in each.attachments]
        for rows in stored:
            if self._symmetry and len(rows["reward"]):
                self.replay.add(images := self._symmetry.of_transitions(rows))
                copies.append(images["observation"])
        self.normalizer.update(torch.cat([observations, *copies]) if copies else observations, self.ranks)
        added, held = map(int, self.ranks.total(len(observations), self.replay.size))
        self._frames += added
        self._owed += min(added, max(0, self._frames - config.warmup_frames)) * config.updates_per_frame
        # Weight this rank's rows by its share of all replay, so that the ranks together sample it uniformly.
        self._row_weight = np.full(self.draws, self.replay.size / held / self.draws, np.float32)
        lr = config.lr_at(progress)
        while count := min(int(self._owed + 1e-9), self.longest_burst()):
            if count == 1:
                self.learn(lr, progress)
            else:
                self.learn_many(count, lr, progress)
            self._owed -= count
            self.updates += count
        reports: dict[str, float] = {}
        for name, step in self.steps.items():  # a repeated key gets its step's name added
            reports |= {f"{key}_{name}" if key in reports else key: value for key, value in step.report().items()}
        return {"lr": lr, "replay_size": held, **reports}

    def reads_tensors(self) -> bool:
        return type(self).update is OffPolicyLearner.update and type(self).store is OffPolicyLearner.store

    def store(self, fragment: Fragment) -> dict[str, Tensor]:
        """Add a fragment's transitions to replay, and return them."""
        self._reward_guard.tame(fragment.columns["reward"].reshape(-1, 1))  # only to name a wild one
        transitions = n_step_transitions(fragment.transition_arrays(), self.config.gamma, self.config.n_step)
        self.replay.add(rows := transitions | fragment.attachments)
        if relabelled := section(fragment.attachments, RELABELLED):
            self.replay.add(relabelled)
        return as_tensors(rows)

    def sample(self, index: np.ndarray | None = None, weight: np.ndarray | None = None) -> dict[str, Tensor]:
        """The rows at `index`, by default uniformly drawn ones, as a batch for a loss. `weight` has one for each."""
        index = self.replay.draw(self.draws, self.rng) if index is None else index
        weights = torch.as_tensor(self._row_weight if weight is None else weight, dtype=torch.float32)
        rows = self._sequences(index, weights) if self._has_memory else self._rows(index) | {"weight": weights}
        on_host = ("position", "slot") if self._has_memory else ()  # that is where they are read
        batch = {key: value if key in on_host else to_device(value, self.device) for key, value in rows.items()}
        for key in ("observation", "next_observation"):
            batch[key] = self.normalizer(batch[key])
        return batch

    def _rows(self, index: np.ndarray) -> dict[str, Tensor]:
        """With demonstrations, they take the first places of each batch."""
        rows = self.replay[index]
        size = min(len(index), self.draws)
        if self._demos and (shown := round(self._demo_share * size)):
            for key, value in self._demos.draw(len(index) // size, shown, self.rng).items():
                rows[key][: len(value) * size].view(len(value), size, *value.shape[2:])[:, :shown] = value
        return rows

    def samples(self, count: int) -> dict[str, Tensor]:
        """Several batches, with each value [count, B, ...], as `Step.repeat` takes them."""
        if count == 1:
            return {key: value[None] if value.ndim else value for key, value in self.sample().items()}
        batch = self.sample(self.replay.draw(count * self.draws, self.rng))
        weight = batch.pop("weight").expand(count, -1)
        return {key: value.view(count, -1, *value.shape[1:]) for key, value in batch.items()} | {"weight": weight}

    def _sequences(self, drawn: np.ndarray, weights: Tensor) -> dict[str, Tensor]:
        """It adds `following`, the row that holds each row's next observation, and `slot`, its place in replay."""
        config = self.config
        assert self.replay.links
        found = self.replay.links.around(drawn, config.sequence_length, config.burn_in, config.n_step)
        rows = self.replay[found.slot]
        is_extra = torch.from_numpy(found.is_extra)
        rows["observation"][is_extra] = rows["next_observation"][is_extra]
        ahead = (rows.pop("next_position") - rows["position"]).numpy() * (found.share > 0)
        added = {
            "position": found.draw * config.longest_sequence() + found.time,
            "following": np.minimum(np.arange(len(ahead)) + ahead, np.flatnonzero(found.is_extra)[found.draw]),
            "slot": found.slot,
            "weight": (weights.cpu().numpy()[found.draw] * found.share).astype(np.float32),
        }
        return rows | as_tensors(added)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"frames": self._frames, "owed": self._owed, "pretrained": self._pretrained}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._frames = state["frames"]
        self._owed = state["owed"]
        self._pretrained = state["pretrained"]

    def start_from(self, parameters: Mapping[str, Tensor], normalizers: Mapping[str, Mapping[str, Any]]) -> None:
        super().start_from(parameters, normalizers)
        self._pretrained = True

    def replay_rows(self) -> dict[str, Tensor]:
        return self.replay.rows()

    def restore_replay(self, rows: Mapping[str, Tensor]) -> None:
        self.replay.add(rows)
        if self.spaces.layout.floats and not self.spaces.layout.images:
            self.normalizer.watch(rows["observation"])


class TwinCritics:
    """Two action-value networks on one encoder. Bootstrapping from the smaller estimate counters overestimation."""

    def __init__(self, config: Algorithm, spaces: Spaces, recalled_size: int = 0) -> None:
        self.encoder = config.make_encoder("critic_encoder", spaces, "critic")
        inputs = self.encoder.size + spaces.action_size + recalled_size
        self._critics = [config.make_mlp(f"critic{i}", inputs, 1, "critic") for i in (1, 2)]

    def initial(self, generator: torch.Generator) -> dict[str, Tensor]:
        first, second = self._critics
        return self.encoder.initial(generator) | first.uniform(generator) | second.uniform(generator)

    def __call__(
        self, params: Params, observation: Tensor, action: Tensor, recalled: Tensor | None = None, count: int = 2
    ) -> list[Tensor]:
        """The estimates [B] of the first `count` critics. `recalled` is the output of the actor's memory."""
        more = [recalled] if recalled is not None and recalled.shape[1] else []
        inputs = torch.cat([self.encoder(params, observation), action, *more], 1)
        return [critic(params, inputs)[:, 0] for critic in self._critics[:count]]
