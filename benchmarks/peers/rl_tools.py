"""RLtools' own two published workloads, on Gymnasium's Pendulum or on its own. It compiles itself at first use."""

import os
import sys
from pathlib import Path

import gymnasium
from stopwatch import SEED, WORKLOAD, Stopwatch

os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # it calls its Python by name
import rltools

HEADER = """#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
template <typename T, typename TI> using ENVIRONMENT_FACTORY =
  rl_tools::rl::environments::Pendulum<rl_tools::rl::environments::pendulum::Specification<T, TI>>;
"""


def gymnasiums() -> gymnasium.Env:
    return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1, 1)


def its_own() -> dict:
    (folder := Path(sys.prefix, "pendulum")).mkdir(exist_ok=True)
    (folder / "environment.h").write_text(HEADER)
    return {"path": str(folder), "action_dim": 1, "observation_dim": 3}


is_own = WORKLOAD.endswith("built-in")
env = its_own() if is_own else gymnasiums
shared = {"enable_evaluation": False, "interface_name": "own" if is_own else "gym", "EPISODE_STEP_LIMIT": 200}
if WORKLOAD.startswith("ppo"):
    sizes = {"N_ENVIRONMENTS": 4, "ON_POLICY_RUNNER_STEPS_PER_ENV": 1024, "BATCH_SIZE": 256, "N_EPOCHS": 2}
    module, frames_a_step = rltools.PPO(env, STEP_LIMIT=100_000, GAMMA=0.9, **sizes, **shared), 4096
else:
    module, frames_a_step = rltools.SAC(env, STEP_LIMIT=100_000, **shared), 1
state, stopwatch, frames = module.State(SEED), Stopwatch(), 0
while not (frames and stopwatch.is_done(frames)):
    state.step()
    frames += frames_a_step
