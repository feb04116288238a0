"""A real SLURM, by default with accounting off so that sacct fails. Tests that break no node share one."""

import os
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.support import Shell, wait_until

SANDBOX = Path(__file__).with_name("slurm-sandbox")


class Cluster:
    def __init__(self, folder, settings):
        self.name, self.own_settings, self.is_broken = f"t{os.getpid()}", settings, False
        self.settings = {"RLEXP_SLURM_NAME": self.name, "RLEXP_SLURM_DIR": folder, "RLEXP_SLURM_SACCT": "0"}
        self.settings |= settings
        self.login = ["env", *(f"{key}={value}" for key, value in self.settings.items()), SANDBOX, "run"]

    def __call__(self, *words):
        self.is_broken |= words[0] in ("node-down", "partition")
        done = subprocess.run(
            [SANDBOX, *map(str, words)], env=os.environ | self.settings, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def queue(self, columns="%i"):
        return self("run", "squeue", "--noheader", "--array", f"--format={columns}").splitlines()

    def job(self, job_id):
        return dict(word.partition("=")[::2] for word in self("run", "scontrol", "show", "job", job_id).split())

    def on_node(self, number):
        """The prefix of a command that runs on a node, outside any job."""
        return ["ip", "netns", "exec", f"slurm.{self.name}.node{number}"]

    def wait_until_empty(self, seconds=60):
        wait_until(lambda: not self.queue(), "an empty queue", seconds)


class Sandboxes:
    def __init__(self):
        self._cluster, self._stack = None, ExitStack()

    def get(self, settings):
        if not self._cluster or self._cluster.is_broken or self._cluster.own_settings != settings:
            self.close()
            folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm"))  # short, for munge's socket
            os.chmod(folder, 0o755)
            self._cluster = Cluster(folder, settings)
            self._stack.callback(self._cluster, "down")
            self._cluster("up")
        return self._cluster

    def close(self):
        self._cluster = None
        self._stack.close()


@pytest.fixture(scope="session")
def sandboxes():
    with closing(Sandboxes()) as sandboxes:
        yield sandboxes


@pytest.fixture
def cluster(request, sandboxes):
    cluster = sandboxes.get(getattr(request, "param", {}))
    yield cluster
    if cluster.is_broken or cluster.queue():  # ending jobs one by one takes longer than a new sandbox does
        sandboxes.close()


@pytest.fixture
def login(cluster, tmp_path):
    shell = Shell(tmp_path, cluster.login)
    yield shell
    shell.close()
