"""Builds the row machine with warnings as errors and with sanitisers, and runs its tests on each instruction set."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from rlexp.nn.rows.build import INSTRUCTION_SETS, build
from rlexp.nn.rows.library import usable_instruction_sets

STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
SANITISED = ["-O1", "-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]

with tempfile.TemporaryDirectory() as folder:
    libraries = {name: build(name, Path(folder), [*STRICT, *SANITISED]) for name in INSTRUCTION_SETS}
    # Python is not built with the sanitiser, so its runtime must be loaded first. Python also frees little at exit.
    files = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True)
        for name in ("libasan.so", "libstdc++.so")
    ]
    variables = {"LD_PRELOAD": " ".join(map(str.strip, files)), "ASAN_OPTIONS": "detect_leaks=0"}
    variables["RLEXP_TEST_MACHINES"] = os.pathsep.join(str(libraries[name]) for name in usable_instruction_sets())
    command = [sys.executable, "-m", "pytest", "-q", "-s", "tests/nn/test_row_machine.py"]
    sys.exit(subprocess.run(command, env=os.environ | variables, timeout=900).returncode)
