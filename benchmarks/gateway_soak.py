"""64 simulator processes feed one gateway while they are killed at random: memory, and where every frame went.

python benchmarks/gateway_soak.py [EPISODES]
"""

import json
import multiprocessing
import random
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from gateway import training

import rlexp
from rlexp import PolicyClient

CLIENTS, KILL_S = 64, 0.2


def simulate(folder: str, seed: int) -> None:
    rng = random.Random(seed)
    with suppress(rlexp.RunFinished):
        client = PolicyClient(folder)
        while episode := client.start_episode():
            for _ in range(rng.randint(1, 100)):
                client.log_returns(episode, client.get_action(episode, [rng.random() for _ in range(4)]))
            client.end_episode(episode, [0, 0, 0, 0])


def main(episodes: int) -> None:
    rng, fork = random.Random(0), multiprocessing.get_context("fork")
    stop = ["stop.frames=null", "schedule_frames=1e9", f"stop.episodes={episodes}", "topology.episode_timeout_s=5"]
    with training(*stop) as (folder, run):

        def start() -> multiprocessing.process.BaseProcess:
            client = fork.Process(target=simulate, args=(folder, rng.random()), daemon=True)
            client.start()
            return client

        PolicyClient(folder).close()
        records = {role: Path(folder, f"processes/{role}-0.json") for role in ("collector", "learner")}
        processes = {role: psutil.Process(json.loads(path.read_text())["pid"]) for role, path in records.items()}
        clients, kills, megabytes = [start() for _ in range(CLIENTS)], 0, []
        deadline = time.monotonic() + 60 + episodes / 5
        while json.loads(Path(folder, "progress.json").read_text())["episodes"] < episodes:
            if time.monotonic() > deadline or run.poll() is not None:
                sys.exit("The run hung or failed.")
            megabytes.append({role: round(each.memory_info().rss / 2**20) for role, each in processes.items()})
            victim = rng.randrange(CLIENTS)
            clients[victim].kill()
            clients[victim], kills = start(), kills + 1
            time.sleep(KILL_S)
        run.wait(60)
        for client in clients:
            client.join(max(0, deadline - time.monotonic()))
        last = json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])
        summary = {
            key: value for key, value in last.items() if key.startswith("gateway/") or key in ("frames", "episodes")
        }
        summary |= {"kills": kills, "clients_left_hanging": sum(client.is_alive() for client in clients)}
        summary["megabytes_at_each_quarter"] = [megabytes[len(megabytes) * i // 4 - 1] for i in range(1, 5)]
        print(json.dumps(summary, indent=2))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
