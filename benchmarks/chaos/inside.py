"""The part that is imported into a run's processes: its env, a ledger of what the learner counts, and traps.

A trap is a file `<pid>-<moment>` or `<role>-<moment>` that holds a signal's number. The process that comes to that
moment first takes the file, and signals itself in the middle of it.
"""

import itertools
import json
import os
import random
import re
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

LENGTH = 8
ROUND = 2048  # the frames between a population's exchanges


def home() -> Path:
    return Path(os.environ["CHAOS_HOME"])


class Echo(gymnasium.Env):
    """Repeat the cue, and be paid one step later. Chance scores 3.5 and a perfect policy 7.

    Episodes have one length and a serial number, so every frame can be traced. Training is slow until the file `gate`
    exists, so that a run lasts for all its faults. Until then, a collector's envs also take `start_s` for their
    first reset, and `reset_s` for one in 200 of the later ones.
    """

    observation_space = gymnasium.spaces.Box(-1, 1, (3,))
    action_space = gymnasium.spaces.Discrete(2)
    serials = itertools.count()

    def __init__(self, start_s: float = 0.0, reset_s: float = 0.0) -> None:
        self.start_s, self.reset_s = start_s, reset_s

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.age, self.owed = 0, 0.0
        self.slow = os.environ.get("RLEXP_JOB_ID", "").startswith("collector") and not (home() / "gate").exists()
        if self.slow:
            time.sleep(self.start_s if seed is not None else self.reset_s if random.random() < 1 / 200 else 0)
        return self.look(), {}

    def look(self) -> np.ndarray:
        self.cue = self.np_random.integers(2)
        return np.array([2 * self.cue - 1, self.owed, self.age / LENGTH], np.float32)

    def step(self, action: Any) -> Any:
        time.sleep(0.004 * self.slow)
        reward, self.owed, self.age = self.owed, float(action == self.cue), self.age + 1
        info = {"pid": os.getpid(), "serial": next(self.serials)} if self.age == LENGTH else {}
        return self.look(), reward, self.age == LENGTH, False, info


class EchoPair:
    """Two agents, and so two policies, each in an Echo of its own."""

    possible_agents = ("left", "right")

    def __init__(self) -> None:
        self._envs = {agent: Echo() for agent in self.possible_agents}

    def observation_space(self, agent: str) -> Any:
        return Echo.observation_space

    def action_space(self, agent: str) -> Any:
        return Echo.action_space

    def reset(self, seed: int | None = None) -> Any:
        self.agents = list(self._envs)
        seeds = {agent: seed and seed + number for number, agent in enumerate(self.agents)}
        return {agent: env.reset(seed=seeds[agent])[0] for agent, env in self._envs.items()}, {}

    def step(self, actions: dict[str, Any]) -> Any:
        replies = {agent: self._envs[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent, reply in replies.items() if not reply[2]]
        return [{agent: reply[part] for agent, reply in replies.items()} for part in range(5)]

    def close(self) -> None:
        """It holds nothing."""


def _note(book: str, entry: dict[str, Any]) -> None:
    with (home() / f"{book}.jsonl").open("a") as file:
        file.write(json.dumps(entry) + "\n")


class Ledger:
    """A line for each update: the episodes that it took in, and the run's count of frames after it."""

    def __init__(self) -> None:
        self._episodes: list[tuple[float, float]] = []

    def on_episode_end(self, episode: Any) -> None:
        self._episodes.append((episode.info["pid"], episode.info["serial"]))

    def on_update(self, frames: int, metrics: Any) -> None:
        entry = {"learner": os.getpid(), "time": time.time(), "frames": frames, "episodes": self._episodes}
        _note("ledger", entry | {"folder": Path.cwd().name, "lr": metrics.get("lr")})
        self._episodes = []


class PoolLedger:
    """A line for each checkpoint of self-play: the versions in its pool, each with a checksum of its content."""

    def on_checkpoint(self, folder: Path) -> None:
        from rlexp.run.checkpoints import read_state

        files = read_state(folder)["learner"]["files"]
        versions = [[int(re.findall(r"\d+", name)[0]), zlib.crc32(data.numpy())] for name, data in files.items()]
        _note("pools", {"frames": int(folder.name), "versions": sorted(versions)})


class SlowUpdates:
    """Makes a run with no collectors last for all its faults."""

    def on_update(self, frames: int, metrics: Any) -> None:
        time.sleep(0 if (home() / "gate").exists() else 1)


class Pedigree:
    """Which member trained each round of these weights. It is part of the checkpoint, and so travels with them.

    A member also waits here, after its first update of a round, until the file `round-N` exists. So each fault
    finds the round that it was meant for.
    """

    def __init__(self) -> None:
        self.trainers: list[list[int]] = []

    def on_update(self, frames: int, metrics: Any) -> None:
        this_round = (frames - 1) // ROUND
        member = int(Path.cwd().name.removeprefix("member_"))
        if self.trainers[-1:] != [[this_round, member]]:
            self.trainers.append([this_round, member])
        if frames % ROUND == 0:
            _note("pedigrees", {"member": member, "trainers": self.trainers})
        while not ((home() / f"round-{this_round}").exists() or (home() / "gate").exists()):
            time.sleep(0.02)
        time.sleep(0 if (home() / "gate").exists() else 0.05)


def _trap(owner: Any, name: str, moment: str, within_s: float, applies: Callable[..., Any] = lambda *_: True) -> None:
    original = getattr(owner, name)
    role = os.environ.get("RLEXP_JOB_ID", "launcher").partition("-")[0]

    def trapped(*arguments: Any) -> Any:
        for file in (home() / f"{who}-{moment}" for who in (os.getpid(), role)) if applies(*arguments) else ():
            with suppress(FileNotFoundError):
                number = int(file.rename(home() / f"sprung-{os.getpid()}").read_text())
                threading.Timer(random.uniform(0, within_s), os.kill, (os.getpid(), number)).start()
        return original(*arguments)

    setattr(owner, name, trapped)


if "RLEXP_JOB_ID" in os.environ:
    from rlexp.training import checkpointing, loop
    from rlexp.transport import link

    _trap(link.Link, "__init__", "joining", 0.05)
    _trap(link.Link, "call", "sending", 0.001, lambda self, request: request.arrays)
    _trap(link.Server, "_serve", "joining", 0.05)
    _trap(link.Server, "_answer", "sending", 0.001)
    _trap(checkpointing, "save_checkpoint", "checkpointing", 0.005)
    _trap(loop.Loop, "_finish", "pausing", 0.03)
elif "CHAOS_HOME" in os.environ:
    from rlexp.launch import run_queue, supervisor
    from rlexp.launch.ensemble import evolution
    from rlexp.training import checkpointing

    _trap(checkpointing, "save_checkpoint", "checkpointing", 0.005)  # a single learner is the launcher too
    _trap(evolution.Population, "end_round", "deciding", 0.002)
    _trap(evolution, "_take_over", "copying", 0.005)
    _trap(run_queue.RunQueue, "put", "preparing a round", 0.03)
    _trap(supervisor.Supervisor, "start", "starting a member", 0.01)
