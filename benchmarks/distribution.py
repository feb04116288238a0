"""Does spreading a run over more processes cost return? One experiment under each topology, for docs/results.md."""

from kept_runs import evaluation_at, interval, publish, run_seeds
from pages import table

EXPERIMENT, SEEDS = "+experiment=pendulum eval.every_frames=10240 logger=none", 5
FRAMES = (10_240, 20_480, 40_960, 81_920, 161_792)  # whole batches of 2,048, and the end
# The topology, collectors, envs of each collector, and learners.
LAYOUTS = [
    *((topology, collectors, 64 // collectors, 1) for topology in ("sync", "async") for collectors in (1, 4, 16)),
    ("sync", 4, 16, 2),
    ("sync", 4, 64, 1),
]


def command(topology: str, collectors: int, envs: int, learners: int) -> str:
    layout = f"topology={topology} topology.collectors={collectors} env.num_envs={envs} topology.learners={learners}"
    return f"{EXPERIMENT} {layout}"


if __name__ == "__main__":
    results = run_seeds({command(*layout): SEEDS for layout in LAYOUTS})
    rows = [
        [f"`{topology}`", *sizes, *(interval([evaluation_at(run, frames) for run in runs]) for frames in FRAMES)]
        for (topology, *sizes), runs in zip(LAYOUTS, results.values(), strict=True)
    ]
    header = ["Topology", "Collectors", "Envs of each", "Learners", *(f"{frames // 1000}k frames" for frames in FRAMES)]
    publish("distribution", table(header, rows))
