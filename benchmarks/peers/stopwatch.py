"""What every peer's script shares: its arguments, and the clock. The last line that a script prints is its result."""

import json
import sys
import time

WORKLOAD, THREADS, SEED, SECONDS = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])
ENV = "HalfCheetah-v5" if WORKLOAD == "ppo-cheetah" else "Pendulum-v1"
WARM_UP_S = 1.0  # after the first update, and left out of the steady state


class Stopwatch:
    def __init__(self) -> None:
        self._first_update = 0.0
        self._start: tuple[float, int] | None = None

    def is_done(self, frames: int) -> bool:
        """Call it after each update."""
        now = time.time()
        self._first_update = self._first_update or now
        if not self._start and now - self._first_update > WARM_UP_S:
            self._start = now, frames
        if not self._start or now - self._start[0] < SECONDS:
            return False
        report(first_update=self._first_update, fps=(frames - self._start[1]) / (now - self._start[0]))
        return True


def report(**figures: float) -> None:
    print("\nRESULT", json.dumps(figures), flush=True)
