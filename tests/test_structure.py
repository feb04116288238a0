"""Rules about the source that import-linter's layers do not cover."""

import graphlib
import sys

import grimp
import pytest

from rlexp import extend
from rlexp.algorithms import ALGORITHMS
from tests.support import ROOT


@pytest.fixture(scope="module")
def imports():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("rlexp", cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_files_import_each_other_in_a_circle(imports):
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_algorithm_imports_only_public_names_and_its_config(imports, name):
    assert imports[f"rlexp.algorithms.{name}.{name}"] == {"rlexp.extend", f"rlexp.algorithms.{name}.config"}


def test_every_public_name_exists_and_is_documented():
    page = (ROOT / "docs/extending.md").read_text()
    assert [name for name in extend.__all__ if not (hasattr(extend, name) and f"`{name}" in page)] == []


def test_the_command_line_loads_without_torch(shell):
    script = "import sys, rlexp.cli.commands; print({'torch', 'minari', 'matplotlib'} & sys.modules.keys())"
    assert shell.command(sys.executable, "-c", script).wait().strip() == "set()"


def test_a_run_loads_neither_torchs_compiler_nor_sympy_and_a_mark_for_the_compiler_waits_for_it(shell):
    script = """
import sys
from rlexp.cli.main import main
sys.argv[1:] = "+experiment=pendulum topology=inline logger=none stop.frames=4096".split()
assert main() == 0 and "tensordict" in sys.modules and not {"torch._dynamo", "sympy"} & sys.modules.keys()

from rlexp.system.torch_compiler import _put_off
marked = []
assert _put_off(marked.append)(len) is len and not marked
import torch._dynamo
assert marked == [len]
"""
    shell.command(sys.executable, "-c", script).wait()
