"""What the default PPO, DQN and SAC learn on ten envs with no experiment file, for docs/results.md."""

import gymnasium
from kept_runs import interval, publish, run_seeds, shown
from pages import table

SHARED, SEEDS = "topology=inline logger=none eval.every_frames=null eval.episodes=50", 3
PPO, DQN, SAC = "stop.frames=3e5", "algorithm=dqn stop.frames=1e5", "algorithm=sac stop.frames=2e4"
# Each env's off-policy algorithm, and the preset for its family.
ENVS = {
    "CartPole-v1": (DQN, None),
    "Acrobot-v1": (DQN, None),
    "MountainCar-v0": (DQN, None),
    "LunarLander-v3": (DQN, None),
    "FrozenLake-v1": (DQN, "preset_tabular"),
    "Taxi-v4": (DQN, "preset_tabular"),
    "Pendulum-v1": (SAC, None),
    "MountainCarContinuous-v0": (SAC, "preset_sparse"),
    "Reacher-v5": (SAC, None),
    "HalfCheetah-v5": (SAC, None),
}


def commands(env_id: str) -> list[str]:
    off_policy, preset = ENVS[env_id]
    settings = [PPO, off_policy, *([f"+experiment={preset}"] if preset else [])]
    return [f"{each} env.id={env_id} {SHARED}" for each in settings]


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


def cell(runs: list[dict]) -> str:
    returns = [run["objective"] for run in runs]
    return f"{interval(returns)} ({', '.join(map(shown, returns))})"


if __name__ == "__main__":
    results = run_seeds({command: SEEDS for env_id in ENVS for command in commands(env_id)})
    rows = []
    for env_id, (off_policy, preset) in ENVS.items():
        ppo, other, *with_preset = (cell(results[command]) for command in commands(env_id))
        solved = gymnasium.spec(env_id).reward_threshold
        rows.append(
            [
                env_id,
                shown(random_return(env_id)),
                "" if solved is None else f"{solved:g}",
                ppo,
                f"{'DQN' if off_policy == DQN else 'SAC'}: {other}",
                f"`{preset}`: {with_preset[0]}" if preset else "",
            ]
        )
    publish("defaults", table(["Env", "Random play", "Solved", "PPO", "DQN or SAC", "Preset"], rows))
