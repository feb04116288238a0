"""What must be true of a run that has been through its faults."""

import itertools
from typing import Any

from chaos.inside import LENGTH
from chaos.trial import SLOW_RESET_S, Trial
from rlexp.run.files import read_json
from rlexp.run.metrics import read_metrics

LEARNED, LONGEST_GAP_S = 6.5, 5.0


def miscounts(ledger: list[dict[str, Any]], final_frames: int) -> list[str]:
    """Frames are counted once if no episode comes twice, and the count moves by just the episodes that came."""
    episodes = [tuple(episode) for entry in ledger for episode in entry["episodes"]]
    found = [f"{twice} episodes were counted twice"] if (twice := len(episodes) - len(set(episodes))) else []
    history, learner = [0], None
    for entry in ledger:
        before = entry["frames"] - LENGTH * len(entry["episodes"])
        if entry["learner"] != learner and before in history:  # a new learner goes back to its checkpoint
            del history[history.index(before) + 1 :]
        if before != history[-1]:
            found.append(f"{len(entry['episodes'])} episodes took the frames from {history[-1]} to {entry['frames']}")
        history, learner = [*history, entry["frames"]], entry["learner"]
    return found + [f"the result has {final_frames} frames, not {history[-1]}"] * (final_frames != history[-1])


def longest_gap(ledger: list[dict[str, Any]], deaths: list[float]) -> float:
    """The longest time with no update around a collector's death. Fragments in hand may feed a few more first."""
    pairs = [(a["time"], b["time"]) for a, b in itertools.pairwise(ledger)]
    return max(
        (end - start for start, end in pairs for death in deaths if death < end and start < death + 1), default=0
    )


def audit(trial: Trial, timed: bool = True) -> dict[str, Any]:
    """`timed` is for a machine that has nothing else to do."""
    result, ledger = read_json(trial.run / "result.json"), trial.ledger()
    rows, gap = read_metrics(trial.run / "metrics.jsonl"), longest_gap(ledger, trial.collector_deaths)
    frames = [row["frames"] for row in rows]
    allowed_gap = LONGEST_GAP_S + (SLOW_RESET_S if trial.setting.env == "slow" else 0)
    wanted = {
        f"it ended as {result['status']}": result["status"] == "finished",
        f"its return is {result['eval_return']}": (result["eval_return"] or 0) >= LEARNED,
        f"it made no update for {gap:.1f} s after a collector's death": not timed or gap <= allowed_gap,
        "its curve goes back": frames == sorted(frames),
        "its replay differs from its frames": all(
            row.get("replay_size", row["frames"]) == row["frames"] for row in rows
        ),
    }
    problems = [what for what, holds in wanted.items() if not holds] + miscounts(ledger, result["frames"])
    return {**result, "gap": gap, "problems": problems}
