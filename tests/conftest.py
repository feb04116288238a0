import os

import pytest
from hypothesis import settings

import rlexp
from rlexp.cli.main import main
from tests.support import Run, Shell
from tests.warm_python import WarmPython

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
for name in ("RLEXP_TOKEN", "FORCE_COLOR"):
    os.environ.pop(name, None)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def warm_python(tmp_path_factory):
    python = WarmPython(tmp_path_factory.mktemp("warm"))
    yield python
    python.close()


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "config"))  # for torchrun's token
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _jobs_from_the_warm_python(warm_python, monkeypatch):
    monkeypatch.setattr("rlexp.launch.forker.forker_for", warm_python.forker_for)


@pytest.fixture
def shell(tmp_path, warm_python):
    shell = Shell(tmp_path, warm_python=warm_python)
    yield shell
    shell.close()


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path / "run")


@pytest.fixture
def train(tmp_path):
    """Trains in the test's own process, which spares the imports."""

    def train(*overrides, into="run", status="finished"):
        run = Run(tmp_path / into)
        result = rlexp.train(["topology=inline", "logger=none", run.arg, *overrides])
        assert result.status == status, result.error
        return run

    return train


@pytest.fixture
def command_here(monkeypatch, capsys):
    """Runs a command and returns its output. A study's runs train one by one in the test's own process."""

    def command(*arguments, status=0):
        assert main(list(arguments)) == status, capsys.readouterr()
        return "".join(capsys.readouterr())

    monkeypatch.setattr("rlexp.launch.run_queue.trains_here", bool)
    return command
