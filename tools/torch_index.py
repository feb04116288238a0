"""Prints the option with which pip gets a torch that this machine's NVIDIA driver can run, if PyPI's is too new."""

import re
import shutil
import subprocess

PYPI_NEEDS = 13  # the CUDA version of the pinned torch on PyPI
OLDER = "--extra-index-url https://download.pytorch.org/whl/cu126"

if __name__ == "__main__" and shutil.which("nvidia-smi"):
    report = subprocess.run(["nvidia-smi"], capture_output=True, text=True, timeout=60).stdout
    if (supported := re.search(r"CUDA Version: *(\d+)", report)) and int(supported[1]) < PYPI_NEEDS:
        print(OLDER)
