"""`rlexp.train` leaves a notebook's process as it found it."""

import sys

import pytest

from tests.support import SMALL

SCRIPT = """
import gc, logging, os, signal, sys, warnings

changes = []
sys.addaudithook(lambda event, _: event == "sys.addaudithook" and changes.append("an audit hook"))
sys.addaudithook(lambda event, about: event == "ctypes.dlsym" and about[1] == "mallopt" and changes.append("mallopt"))
changes.clear()

import rlexp, torch
from rlexp import runtime

torch.set_num_threads(2)
torch.set_flush_denormal(True)
logging.captureWarnings(True)
runtime.torch.key = 7
sys.path.remove("")

def look():
    return {
        "frozen": gc.get_freeze_count(), "collecting": gc.isenabled(), "path": list(sys.path), "folder": os.getcwd(),
        "threads": torch.get_num_threads(), "denormal": float(torch.tensor(1e-40) * 1), "key": runtime.torch.key,
        "random": torch.get_rng_state().tolist(), "warnings": warnings.showwarning,
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)],
    }

before, overrides = look(), [*sys.argv[1:], "topology=inline", "logger=none", "stop.frames=256"]
assert rlexp.train(overrides).status == "finished"
assert rlexp.train_ensemble(overrides, members=1)[0].status == "finished"
print("Changed:", changes + [key for key, value in look().items() if value != before[key]])
"""


@pytest.mark.slow
def test_training_changes_nothing_in_the_callers_process(shell):
    assert shell.command(sys.executable, "-c", SCRIPT, *SMALL).wait().endswith("Changed: []\n")
