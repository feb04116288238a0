"""Whole-process seconds of a report over 200 made-up runs of 1,000 rows each: 20 settings of 10 seeds.

python -m benchmarks.report
"""

import random
import subprocess
import sys
import tempfile
import time

from tests.analysis.made_up import make_run

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for i in range(200):
            make_run(f"{folder}/{i}", random.gauss(i % 20, 5), seed=i // 20, lr=1 + i % 20, rows=1000)
        began = time.monotonic()
        subprocess.run([sys.executable, "-m", "rlexp", "report", folder], check=True, stdout=subprocess.DEVNULL)
        print(f"{time.monotonic() - began:.1f} s")
