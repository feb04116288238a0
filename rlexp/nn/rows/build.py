"""Compiling machine.c. The package's build runs this file by its path, so it imports only the standard library."""

import hashlib
import os
import platform
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

SOURCE = Path(__file__).with_name("machine.c")
FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-pthread", "-shared", "-fPIC"]
INSTRUCTION_SETS: dict[str, list[str]] = {"portable": []} | (
    {"AVX2": ["-mavx2", "-mfma"], "AVX512": ["-mavx512f", "-mavx512dq", "-mfma"]}
    if platform.machine() == "x86_64"
    else {}
)


def library_name(instruction_set: str) -> str:
    """It holds a digest of the source, so that a checkout never loads what was built from another version."""
    return f"machine-{instruction_set.lower()}-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:10]}.so"


def build(instruction_set: str, folder: Path, more_flags: Sequence[str] = ()) -> Path:
    """Raises OSError if there is no compiler, and CalledProcessError if it fails."""
    library = folder / library_name(instruction_set)
    flags = [*FLAGS, *INSTRUCTION_SETS[instruction_set], *more_flags]
    command = [*shlex.split(os.environ.get("CC", "cc")), *flags, str(SOURCE), "-o", str(library), "-lm"]
    subprocess.run(command, check=True)
    return library
