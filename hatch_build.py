"""Builds the row machine with the package. With no C compiler the package is built without it."""

import runpy
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PLACE = "rlexp/nn/rows"


class RowMachineHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        builder = runpy.run_path(str(Path(self.root, PLACE, "build.py")))
        folder = Path(self.root, PLACE) if version == "editable" else Path(self._scratch.name)
        for outdated in folder.glob("machine-*.so"):
            outdated.unlink()
        for instruction_set in builder["INSTRUCTION_SETS"]:
            try:
                library = builder["build"](instruction_set, folder)
            except (OSError, subprocess.CalledProcessError) as error:
                self.app.display_warning(f"rlexp is built without its {instruction_set} row machine: {error}")
                continue
            if version != "editable":
                build_data["force_include"][str(library)] = f"{PLACE}/{library.name}"
                # It is loaded by ctypes, and so fits any version of Python.
                platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
                build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
