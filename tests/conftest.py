import os
import time
from collections import Counter

import pytest
from hypothesis import settings

import rlexp
from tests.support import Run, Shell

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
for name in ("RLEXP_TOKEN", "FORCE_COLOR"):
    os.environ.pop(name, None)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# A Unix time, after which no further test starts. CI sets it for the slow tests, which a slow CPU cannot finish.
UNTIL = float(os.environ.get("RLEXP_TESTS_UNTIL", "inf"))
MOST_NEEDED = ("tests/test_released.py", "tests/run/test_format_1.py", "tests/training/")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """When time may run out, every test gets its first case before any gets its second."""
    if float("inf") > UNTIL:
        cases, places = Counter(), {}
        for item in items:
            test = item.nodeid.partition("[")[0]
            cases[test] += 1
            places[item] = (cases[test], not test.startswith(MOST_NEEDED))
        items.sort(key=places.get)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    if time.time() > UNTIL:
        pytest.skip("NOT RUN: the time in RLEXP_TESTS_UNTIL has passed")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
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
