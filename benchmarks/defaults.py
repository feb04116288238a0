"""What each algorithm learns on ten envs with no experiment file, for docs/results.md."""

import gymnasium
from kept_runs import publish, run_seeds, shown
from pages import table

SHARED, SEEDS = "topology=inline logger=none eval.every_frames=null eval.episodes=50", 3
ON_POLICY = {"PPO": "stop.frames=3e5"}
ON_POLICY |= {name: f"algorithm={name.lower()} stop.frames=3e5" for name in ("APPO", "IMPALA", "A3C")}
FOR_DISCRETE = {"DQN": "dqn", "Rainbow": "rainbow", "Ape-X": "apex"}
FOR_CONTINUOUS = {"SAC": "sac", "TD3": "td3", "Frugal SAC": "frugal_sac"}
DISCRETE = ON_POLICY | {name: f"algorithm={each} stop.frames=1e5" for name, each in FOR_DISCRETE.items()}
CONTINUOUS = ON_POLICY | {name: f"algorithm={each} stop.frames=2e4" for name, each in FOR_CONTINUOUS.items()}
ON_ONE_SEED = ("Ape-X", "TD3", "Frugal SAC")
TABLES = [
    (DISCRETE, ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3", "FrozenLake-v1", "Taxi-v4")),
    (CONTINUOUS, ("Pendulum-v1", "MountainCarContinuous-v0", "Reacher-v5", "HalfCheetah-v5")),
]


def random_return(env_id: str, episodes: int = 50) -> float:
    total = 0.0
    with gymnasium.make(env_id) as env:
        env.action_space.seed(0)
        for seed in range(episodes):
            env.reset(seed=seed)
            terminated = truncated = False
            while not (terminated or truncated):
                _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
                total += float(reward)
    return total / episodes


def cell(runs: list[dict], solved: float | None) -> str:
    """In bold if all of SEEDS seeds have solved the env."""
    returns = [run["objective"] for run in runs]
    text = ", ".join(map(shown, returns))
    return f"**{text}**" if solved is not None and len(runs) == SEEDS and min(returns) >= solved else text


def row(env_id: str, algorithms: dict[str, str]) -> list[str]:
    seeds = {
        f"{each} env.id={env_id} {SHARED}": 1 if name in ON_ONE_SEED else SEEDS for name, each in algorithms.items()
    }
    solved = gymnasium.spec(env_id).reward_threshold
    cells = [cell(runs, solved) for runs in run_seeds(seeds).values()]
    return [env_id, shown(random_return(env_id)), "" if solved is None else f"{solved:g}", *cells]


if __name__ == "__main__":
    tables = [
        table(["Env", "Random play", "Solved", *algorithms], [row(env_id, algorithms) for env_id in envs])
        for algorithms, envs in TABLES
    ]
    publish("defaults", "\n\n".join(tables))
