"""Every algorithm on every topology either learns a tiny task or is refused, as the table in the docs says."""

import pytest

import rlexp
from tests.algorithms.bench import ONLINE
from tests.support import ROOT, repeats, tiny
from tests.tiny_envs import Doors
from tests.training.test_learning import settings

COLUMNS = {
    "`inline`": ["topology=inline"],
    "`sync`": ["topology=sync"],
    "`async`": ["topology=async"],
    "`decentralized`": ["topology=decentralized"],
    "`learners` > 1": ["topology=async", "topology.learners=2"],
}
PAIRS = [(name, column) for name in ONLINE for column in COLUMNS]
# Each algorithm on one topology with jobs, and the pairs that are refused.
SOME = [(name, list(COLUMNS)[1 + i % 4]) for i, name in enumerate(ONLINE)]
SOME = sorted({*SOME, ("a3c", "`async`"), ("a3c", "`decentralized`"), ("a3c", "`learners` > 1")})


def documented(name, column):
    lines = (ROOT / "docs/topologies.md").read_text().splitlines()
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines if line.startswith("|")]
    header = next(row for row in rows if row[0] == "Algorithm")
    assert header[1:] == list(COLUMNS)
    return next(row for row in rows if row[0] == f"`{name}`")[header.index(column)]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "column"), [*SOME, *repeats(*(pair for pair in PAIRS if pair not in SOME))])
def test_pair(train, name, column):
    continuous = name in ("sac", "td3")
    overrides = [*settings(name), *tiny("Doors", continuous=continuous), *COLUMNS[column]]
    overrides += [] if name == "td3" else ["stop.frames=10000"]
    if documented(name, column) == "refused":
        with pytest.raises(rlexp.ConfigError, match="Use topology=async"):
            train(*overrides)
    else:
        assert Doors(continuous).choice(rlexp.load_policy(train(*overrides).path).act(Doors.START)) == 0
