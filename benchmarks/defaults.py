"""What the default PPO, DQN, Rainbow and SAC learn on ten envs with no experiment file, for docs/results.md."""

import gymnasium
from kept_runs import publish, run_seeds, shown
from pages import table

SHARED, SEEDS = "topology=inline logger=none eval.every_frames=null eval.episodes=50", 3
PPO = {"PPO": "stop.frames=3e5"}
DISCRETE = PPO | {"DQN": "algorithm=dqn stop.frames=1e5", "Rainbow": "algorithm=rainbow stop.frames=1e5"}
CONTINUOUS = PPO | {"SAC": "algorithm=sac stop.frames=2e4"}
ENVS = dict.fromkeys(
    ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3", "FrozenLake-v1", "Taxi-v4"), DISCRETE
)
ENVS |= dict.fromkeys(("Pendulum-v1", "MountainCarContinuous-v0", "Reacher-v5", "HalfCheetah-v5"), CONTINUOUS)


def commands(env_id: str) -> dict[str, str]:
    return {name: f"{each} env.id={env_id} {SHARED}" for name, each in ENVS[env_id].items()}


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
    """In bold if every seed has solved the env."""
    returns = [run["objective"] for run in runs]
    text = ", ".join(map(shown, returns))
    return f"**{text}**" if solved is not None and min(returns) >= solved else text


if __name__ == "__main__":
    results = run_seeds({command: SEEDS for env_id in ENVS for command in commands(env_id).values()})
    names = list(DISCRETE | CONTINUOUS)
    rows = []
    for env_id in ENVS:
        solved = gymnasium.spec(env_id).reward_threshold
        cells = {name: cell(results[command], solved) for name, command in commands(env_id).items()}
        threshold = "" if solved is None else f"{solved:g}"
        rows.append([env_id, shown(random_return(env_id)), threshold, *(cells.get(name, "") for name in names)])
    publish("defaults", table(["Env", "Random play", "Solved", *names], rows))
