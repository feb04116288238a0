"""A real SLURM for each test, by default with accounting off so that sacct fails."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import Shell, wait_until

SANDBOX = Path(__file__).with_name("slurm-sandbox")


class Cluster:
    def __init__(self, folder, settings):
        self.name = f"t{os.getpid()}"
        self.settings = {"RLEXP_SLURM_NAME": self.name, "RLEXP_SLURM_DIR": folder, "RLEXP_SLURM_SACCT": "0"}
        self.settings |= settings
        self.login = ["env", *(f"{key}={value}" for key, value in self.settings.items()), SANDBOX, "run"]

    def __call__(self, *words):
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


@pytest.fixture
def cluster(request):
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:  # short, since munge's socket lies in it
        os.chmod(folder, 0o755)
        cluster = Cluster(folder, getattr(request, "param", {}))
        try:
            cluster("up")
            yield cluster
        finally:
            cluster("down")


@pytest.fixture
def login(cluster, tmp_path):
    shell = Shell(tmp_path, cluster.login)
    yield shell
    shell.close()
