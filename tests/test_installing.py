"""Installed outside the checkout, it runs the main job."""

import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, Run, repeats

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("source", "compiler"),
    [("wheel", "no-such-compiler"), ("git", "cc"), *repeats(("wheel", "cc"), ("git", "no-such-compiler"))],
)
def test_an_installed_copy_runs_the_main_job(shell, tmp_path, monkeypatch, source, compiler):
    monkeypatch.setenv("CC", compiler)

    def call(*command):
        subprocess.run(list(map(str, command)), check=True, timeout=200)

    python, pip = tmp_path / "venv/bin/python", ["-m", "pip", "-q"]
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    # Our dependencies, but not the editable rlexp: a folder on the path has its own .pth files ignored.
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call(python, *pip, "wheel", *offline, "--wheel-dir", tmp_path, ROOT)
        [target] = tmp_path.glob("*.whl")
    call(python, *pip, "install", *offline, "--ignore-installed", target)

    where = shell.command(python, "-c", "import rlexp.cli.composer as c; print(c.CONF)", PYTHONPATH=None).wait()
    assert Path(where.strip()) == packages / "rlexp/conf"
    output = shell.command(tmp_path / "venv/bin/rlexp", "+experiment=pendulum", PYTHONPATH=None).wait()
    run = Run(next(tmp_path.glob("outputs/*")))
    assert run.result["eval_return"] >= -200 and output.count("installed with no C compiler") == (compiler != "cc")
    assert ("runs on the row machine" in (run.path / "logs/learner-0.log").read_text()) == (compiler == "cc")
