"""Collecting on the row machine: each step's acting, and with a built-in env whole fragments."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from rlexp.algorithms.actor_critic import ActorPolicy
from rlexp.algorithms.policy import Exploration, NetworkPolicy, Policy
from rlexp.algorithms.runner import PolicyRunner
from rlexp.core.arrays import Arrays
from rlexp.core.masks import MASK
from rlexp.envs.classic import Classic
from rlexp.nn.rows.trace import UntranslatableError
from rlexp.nn.rows.translation import translate


def can_act_natively(policy: Policy) -> bool:
    return isinstance(policy, NetworkPolicy) and policy.is_traceable()


def has_steady_noise(policy: Policy) -> bool:
    """Whether its noise never changes, so that it can be drawn for a whole fragment at once."""
    return isinstance(policy, ActorPolicy) and type(policy).draw_noise is ActorPolicy.draw_noise


def _act(policy: NetworkPolicy, observation: Tensor, mask: Tensor | None, noise: Tensor) -> tuple[Tensor, Tensor]:
    outputs = policy.act_in_torch(policy.parameters.named, policy.normalizer.of_floats(observation), None, mask, noise)
    return outputs["action"], outputs.get("log_prob", torch.zeros(len(noise)))


def _noise(policy: NetworkPolicy, rng: np.random.Generator, length: int, count: int) -> np.ndarray:
    return policy.draw_noise(Exploration(rng), length * count).reshape(length, count, -1)


def _scaling(policy: Policy) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(policy.spaces.scaling(), np.float32)


def _decoded(action: Tensor, scaling: Tensor) -> Tensor:
    """What `Spaces.decode` does to continuous actions."""
    middle, reach, low, high = scaling
    return (middle + reach * action).clamp(low, high)


def _tensors(*arrays: np.ndarray) -> list[Tensor]:
    return [torch.from_numpy(each) for each in arrays]


class NativeActor:
    """Acts on a fragment's columns where they lie, with one call for each step."""

    def __init__(self, runner: PolicyRunner, count: int) -> None:
        """`count` is the number of envs."""
        self._runner = runner
        self._policy = cast(NetworkPolicy, runner.policy)
        spaces = self._policy.spaces
        self._names = ["observation", MASK] if spaces.masks else ["observation"]
        self._decodes = isinstance(spaces.action, Box) and spaces.action.dtype == np.float32
        noise = np.zeros((1, self._policy.noise_size), np.float32)
        blank = spaces.blank_inputs(1)
        inputs = _tensors(_scaling(self._policy), noise, *(blank[name] for name in self._names))
        self._program = translate(self._act, inputs, [False, *[True] * (len(inputs) - 1)])
        if not self._program.holds_for(count):
            raise UntranslatableError("it depends on the size of the batch")

    def _act(self, scaling: Tensor, noise: Tensor, observation: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        action, log_prob = _act(self._policy, observation, mask, noise)
        return [action, log_prob, *([_decoded(action, scaling)] if self._decodes else [])]

    def can_follow(self, exploration: Exploration) -> bool:
        return not (exploration.warming_up and self._policy.warms_up_uniformly)

    def bind(self, columns: Arrays, exploration: Exploration) -> Callable[[int], np.ndarray]:
        """A function that fills `action` and `log_prob` at a step, and returns the actions as the env takes them."""
        policy = self._policy
        spaces = policy.spaces
        (length, count) = columns["valid"].shape
        chosen = columns["action"]
        decoded = np.empty((length, count, *(spaces.action.shape or ())), np.float32) if self._decodes else chosen
        if is_drawn := has_steady_noise(policy):
            noise = _noise(policy, exploration.rng, length, count)
        else:
            noise = np.empty((length, count, policy.noise_size), np.float32)
        inputs = [_scaling(policy), noise, *(columns[name] for name in self._names)]
        outputs = [chosen, columns["log_prob"], *([decoded] if self._decodes else [])]
        run = self._program.bind(_tensors(*inputs), _tensors(*outputs), count, length).run_one

        def act(step: int) -> np.ndarray:
            if not is_drawn:
                noise[step] = policy.draw_noise(self._runner.with_noise(exploration, range(count)), count)
            run(step)
            return decoded[step] if self._decodes else spaces.decode(chosen[step])

        return act


class NativeRollout:
    """Acts and steps a built-in env, with one call for a whole fragment. The env's state is then float32."""

    COLUMNS = ("observation", "action", "log_prob", "reward", "terminated", "truncated")

    def __init__(self, policy: Any, envs: Classic) -> None:
        self._policy = policy
        self._envs = envs
        state, noise = torch.zeros(1, len(envs.state)), torch.zeros(1, policy.spaces.action_size)
        inputs = [torch.from_numpy(_scaling(policy)), noise, state, torch.zeros(1), state]
        self._program = translate(self._step, inputs, [False, True, True, True, True])

    def _step(self, scaling: Tensor, noise: Tensor, state: Tensor, age: Tensor, fresh: Tensor) -> list[Tensor]:
        envs = self._envs
        observation = self._observe(state)
        action, log_prob = _act(self._policy, observation, None, noise)
        taken = action if envs.spaces.discrete else _decoded(action, scaling)
        parts, reward, terminated = envs.advance(torch, state.unbind(1), taken)
        reached = torch.stack(parts, 1)
        truncated = age + 1 >= float(envs.limit)
        done = terminated | truncated
        following = torch.where(done[:, None], fresh, reached), torch.where(done, 0, age + 1)
        return [observation, action, log_prob, reward, terminated, truncated, self._observe(reached), *following]

    def _observe(self, state: Tensor) -> Tensor:
        return torch.stack(self._envs.observe(torch, state.unbind(1)), 1)

    def play(self, columns: Arrays, rng: np.random.Generator) -> np.ndarray:
        """Fill `COLUMNS`, and return the observation that each step has led to, before any reset."""
        envs = self._envs
        (length, count) = columns["valid"].shape
        # Each step reads one row of these and writes the next.
        states = np.empty((length + 1, count, len(envs.state)), np.float32)
        ages = np.empty((length + 1, count), np.float32)
        reached = np.empty_like(columns["observation"])
        states[0] = envs.state.T
        ages[0] = envs.age
        fresh = envs.first_states(length, count).astype(np.float32)
        inputs = _scaling(self._policy), _noise(self._policy, rng, length, count), states[:-1], ages[:-1], fresh
        outputs = *(columns[name] for name in self.COLUMNS), reached, states[1:], ages[1:]
        self._program.bind(_tensors(*inputs), _tensors(*outputs), count, length).run()
        envs.age[:] = ages[-1]
        envs.set_state(states[-1].T)
        return reached
