"""The other libraries: each in an environment of its own, with a script that runs the workloads in it."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
HOMES = HERE.parents[1] / "outputs/peers"
COMMON = ["torch==2.13.0", "gymnasium[mujoco]"]
# Ray reports its usage, and listens on the machine's outward address, unless it is told not to.
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


class Peer(NamedTuple):
    requirement: str
    script: str
    workloads: tuple[str, ...]

    @property
    def version(self) -> str:
        return self.requirement.partition("==")[2]


PPO = ("ppo-pendulum", "ppo-cheetah")
PEERS = {
    "SB3": Peer("stable-baselines3==2.9.2", "baselines.py", (*PPO, "sac-pendulum", "solve-pendulum")),
    "SBX": Peer("sbx-rl==0.28.0", "baselines.py", (*PPO, "sac-pendulum")),
    "sb3-contrib": Peer("sb3-contrib==2.9.2", "contrib.py", ("ppo-memory", "ppo-masks")),
    "The bare env": Peer("mpe2==1.1.1", "bare_game.py", ("ppo-spread",)),
    "TorchRL": Peer("torchrl==0.15.0", "torchrl_ppo.py", PPO),
    "RLlib": Peer("ray[rllib]==2.61.0", "rllib_ppo.py", PPO),
}


def _home(name: str) -> Path:
    return HOMES / name.replace(" ", "_")


def install(name: str) -> None:
    home, requirement = _home(name), PEERS[name].requirement
    if not (done := home / requirement).exists():
        print(f"Installing {requirement} into {home}", flush=True)
        common = [] if name == "The bare env" else COMMON
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([home / "bin/python", "-m", "pip", "install", "--quiet", requirement, *common], check=True)
        done.touch()


def command(name: str, workload: str, threads: int, seed: int, seconds: float) -> list[str]:
    arguments = [_home(name) / "bin/python", HERE / PEERS[name].script, workload, threads, seed, seconds]
    return [*(_no_network() if name == "RLlib" else []), *map(str, arguments)]


def thread_limits(threads: int) -> dict[str, str]:
    xla = {"XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false", "NPROC": "1"} if threads == 1 else {}
    return {"OMP_NUM_THREADS": str(threads), **xla}


def _no_network() -> list[str]:
    """A prefix that leaves a command nothing but loopback, where the machine allows that."""
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    works = shutil.which("unshare") and not subprocess.run([*prefix, "true"], capture_output=True).returncode
    return prefix if works else []
