"""`python -m rlexp` as a fork of a Python that has imported torch and the other libraries already.

The command is a real process, with its own signals and exit status, and it imports rlexp afresh. So is the process that
forks local jobs, for a command and for a run in the test's own process.
"""

import ctypes
import json
import os
import runpy
import select
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

MARK = "RLEXP_TEST_MARK"
LIBRARIES = (
    "torch",
    "tensordict",
    "gymnasium",
    "hydra",
    "submitit",
    "rich.console",
    "matplotlib.figure",
    "scipy.stats",
)


class WarmPython:
    def __init__(self, folder):
        self._folder, self._server = folder, None

    def start(self, arguments, cwd, variables, out, pipes=None):
        if not self._server:
            early = {MARK: "-" * len(variables[MARK]), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            self._server = subprocess.Popen(
                [sys.executable, "-P", __file__],
                cwd=self._folder,
                env=os.environ | early | {"PYTHONPATH": variables["PYTHONPATH"], "GOMP_SPINCOUNT": "10000"},
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        request = {"arguments": arguments, "cwd": str(cwd), "variables": variables, "out": str(out), "pipes": pipes}
        self._server.stdin.write(
            json.dumps(request | {"status": str(status := self._folder / f"{out.name}.status")}).encode() + b"\n"
        )
        assert select.select([self._server.stdout], [], [], 120)[0], "the warm Python does not answer"
        return Fork(int(self._server.stdout.readline()), status)

    def forker_for(self, cwd, variables):
        """In the place of `rlexp.launch.forker.forker_for`."""
        from rlexp.launch.forker import Forker

        if variables["OMP_NUM_THREADS"] != "1":
            return Forker(cwd, variables)
        name = uuid.uuid4().hex
        pipes = [str(self._folder / f"{name}.{end}") for end in ("requests", "replies")]
        for pipe in pipes:
            os.mkfifo(pipe)
        variables = variables | {MARK: name, "PYTHONPATH": str(Path(__file__).parents[1])}
        fork = self.start([], cwd, variables, self._folder / f"{name}.out", pipes)
        return as_forker(*pipes, fork.kill)

    def close(self):
        if self._server:
            with self._server:
                self._server.kill()


class Fork:
    """What tests use of Popen."""

    def __init__(self, pid, status):
        self.pid, self._status, self.returncode = pid, status, None

    def poll(self):
        if self._status.exists() and (text := self._status.read_text()):
            self.returncode = int(text)
        return self.returncode

    def wait(self, timeout=150):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            assert time.monotonic() < deadline, "gave up waiting for the command"
            time.sleep(0.02)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def serve():
    """Returns only in a fork, with its request."""
    statuses = {}
    while True:
        if select.select([0], [], [], 0.02)[0]:
            if not (line := sys.stdin.buffer.readline()):
                sys.exit()
            if not (pid := os.fork()):
                return json.loads(line)
            statuses[pid] = json.loads(line)["status"]
            os.write(1, b"%d\n" % pid)
        while statuses and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            Path(statuses.pop(ended[0])).write_text(str(os.waitstatus_to_exitcode(ended[1])))


def become(request):
    # Other processes read the variables where the kernel put them, so the mark is overwritten in place.
    getenv = ctypes.CDLL(None).getenv
    getenv.restype, mark = ctypes.c_void_p, request["variables"][MARK].encode()
    ctypes.memmove(getenv(MARK.encode()), mark, len(mark))
    os.environ.clear()
    os.environ.update(request["variables"])
    os.chdir(request["cwd"])
    with open(os.devnull, "rb") as nothing, open(request["out"], "ab") as out:
        for file, descriptor in ((nothing, 0), (out, 1), (out, 2)):
            os.dup2(file.fileno(), descriptor)
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    sys.path.insert(0, request["cwd"])
    sys.argv[1:] = request["arguments"]
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].default_generator.seed()


def fork_the_forker():
    """rlexp's own process for local jobs would import torch again. It starts first, so it can be a fork too."""
    from rlexp.launch import forker

    def start_early(is_for_a_study):
        requests, replies = os.pipe(), os.pipe()
        if not (pid := os.fork()):
            os.close(requests[1])
            os.close(replies[0])
            serve_as_forker(requests[0], replies[1])
        os.close(requests[0])
        os.close(replies[1])

        def kill():
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

        forker._early[Path.cwd(), "1"] = as_forker(requests[1], replies[0], kill)

    forker.start_early = start_early


def serve_as_forker(requests, replies):
    from rlexp.launch import forker

    os.setsid()
    for source, descriptor in ((requests, 0), (replies, 1), (os.open(os.devnull, os.O_WRONLY), 2)):
        os.dup2(source, descriptor)
        os.close(source)
    sys.stdout.reconfigure(write_through=True, line_buffering=True)
    forker.serve()
    sys.exit()


def as_forker(requests, replies, kill):
    from rlexp.launch.forker import Forker

    forker = Forker.__new__(Forker)
    forker._process = Forked(requests, replies, kill)
    return forker


class Forked:
    """What a Forker uses of Popen."""

    def __init__(self, requests, replies, kill):
        self.stdin = open(requests, "wb", 0)  # noqa: SIM115
        self.stdout = open(replies, "rb", 0)  # noqa: SIM115
        self._kill = kill

    def kill(self):
        if not self.stdin.closed:
            self._kill()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stdin.close()
        self.stdout.close()


if __name__ == "__main__":
    import gc

    for name in LIBRARIES:
        __import__(name)
    gc.freeze()
    become(request := serve())
    if pipes := request["pipes"]:
        serve_as_forker(os.open(pipes[0], os.O_RDONLY), os.open(pipes[1], os.O_WRONLY))
    fork_the_forker()
    runpy.run_module("rlexp", run_name="__main__", alter_sys=True)
