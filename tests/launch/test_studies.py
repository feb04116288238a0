"""A sweep or an ensemble that grows in its folder, and `rerun`."""

import csv
import shlex
from pathlib import Path

import pytest

import rlexp
from rlexp.run.directory import RunDirectory, find_runs
from tests.support import SMALL, Run

BRIEF = [*SMALL, "topology=inline", "logger=none", "stop.frames=256", "algorithm.hidden=[4]"]


@pytest.fixture
def command(command_here, monkeypatch):
    """Draws no report, which spares many seconds for each."""
    monkeypatch.setattr("rlexp.cli.summary.write_summary", lambda *_: [])
    return command_here


def stamps(*folders):
    return {file: file.stat().st_mtime_ns for folder in folders for file in Path(folder).rglob("*")}


def places(folder, key="seed"):
    return {str(run.path.relative_to(Path(folder).absolute())): run.read_config()[key] for run in find_runs(folder)}


def table(file):
    timed = ("fps", "seconds", "share_")
    with open(file, newline="") as rows:
        return [{key: x for key, x in row.items() if not key.startswith(timed)} for row in csv.DictReader(rows)]


@pytest.mark.thorough
def test_a_sweep_grown_from_2_seeds_to_4_is_one_made_on_4(shell):
    sweep = ["-m", *BRIEF]
    shell.run(*sweep, "seed=0,1", "run_dir=grown")
    before = stamps(*(f"grown/{i}" for i in range(2)))
    assert "Already finished: 2 of 4 runs" in shell.run(*sweep, "seed=0,1,2,3", "run_dir=grown")
    shell.run(*sweep, "seed=0,1,2,3", "run_dir=whole")
    assert stamps(*(f"grown/{i}" for i in range(2))) == before
    for name in ("report.csv", "curves.csv"):
        assert table(f"grown/{name}") == table(f"whole/{name}") != []


def test_points_are_found_by_their_values_in_any_order(command):
    command("-m", *BRIEF, "seed=5,6", "run_dir=s")
    before = stamps("s/0", "s/1")
    assert "2 of 4" in command("-m", *BRIEF, "algorithm.lr=0.01,0.0003", "seed=6,5", "run_dir=s")
    assert "2 of 2" in command("-m", *BRIEF, "algorithm.lr=0.01", "seed=5,6", "run_dir=s")
    command("-m", *BRIEF, "algorithm.lr=0.02", "seed=7", "run_dir=s")
    assert places("s") == {"0": 5, "1": 6, "2": 6, "3": 5, "4": 7}
    assert stamps("s/0", "s/1") == before
    frame = rlexp.load_metrics("s").groupby("run", sort=False).last()
    assert frame[["seed", "algorithm.lr"]].values.tolist() == [[5, 3e-4], [6, 3e-4], [6, 0.01], [5, 0.01], [7, 0.02]]
    assert frame["eval/final_return"].tolist() == [Run(path).result["objective"] for path in frame.index]


def test_changed_settings_are_refused_by_name(command):
    command("-m", *BRIEF, "seed=0,1", "run_dir=s")
    before = {file: file.read_bytes() for file in Path("s").rglob("*") if file.is_file()}
    for seeds, change, told in [
        ("0,1,2", "algorithm.gamma=0.5", "algorithm.gamma=0.99, not 0.5"),
        ("2,3", "algorithm.hidden=[5]", "algorithm.hidden=[4], not [5]"),
        ("0,1,2", "topology.collectors=3", "topology.collectors=2, not 3"),
        ("2,3", "stop.frames=512", "stop.frames=256, not 512"),
    ]:
        assert told in command("-m", *BRIEF, f"seed={seeds}", change, "run_dir=s", status=2)
    assert {file: file.read_bytes() for file in Path("s").rglob("*") if file.is_file()} == before


def test_new_seeds_of_an_extended_sweep_get_its_schedule(command):
    command("-m", *BRIEF, "seed=0", "run_dir=s")
    command("-m", *BRIEF, "seed=0,1", "stop.frames=512", "run_dir=s")
    assert places("s", "schedule_frames") == {"0": 512, "1": 512}


def test_an_ensemble_grows_only_with_its_own_settings(command):
    command(*BRIEF, "ensemble.members=1", "run_dir=e")
    assert "collectors=2, not 3" in command(
        *BRIEF, "ensemble.members=2", "topology.collectors=3", "run_dir=e", status=2
    )
    assert "resume adds no runs" in command("resume", "e", "+ensemble.members=2", status=2)
    assert "1 of 2" in command(*BRIEF, "ensemble.members=2", "run_dir=e")
    command("-m", *BRIEF, "ensemble.members=1", "algorithm.lr=0.1,0.2", "run_dir=s")
    assert "1 of 4" in command("-m", *BRIEF, "ensemble.members=2", "algorithm.lr=0.3,0.2", "run_dir=s")
    assert list(places("s")) == ["0/member_0", "1/member_0", "1/member_1", "2/member_0", "2/member_1"]


def test_the_printed_advice_works(command):
    command("-m", *BRIEF, "seed=0,1", "run_dir=a b")
    advice = command("resume", "a b", "seed=0,1,2", status=2).partition("missing: rlexp ")[2]
    assert "2 of 3" in command(*shlex.split(advice))
    advice = command(*BRIEF, "algorithm.lr=0.5", "stop.frames=512", "run_dir=a b/0", status=2).partition("say: rlexp ")[
        2
    ]
    command(*shlex.split(advice), "stop.frames=512")
    assert Run("a b/0").metrics[-2]["lr"] == 0.5


@pytest.mark.parametrize(
    ("naming", "expected"),
    [
        (["run_dir=out/${seed}"], ["3", "4", "5"]),
        (["run_dir=out/s${seed}/run"], ["s3/run", "s4/run", "s5/run"]),
        (["run_dir=out", "hydra.sweep.subdir=s${seed}"], ["s3", "s4", "s5"]),
        (["hydra.sweep.dir=out", "hydra.sweep.subdir=job_${hydra.job.num}"], ["job_0", "job_1", "job_2"]),
    ],
)
def test_each_point_goes_where_it_is_told(command, naming, expected):
    command("-m", *BRIEF, "seed=3,4", *naming)
    assert "1 of 2" in command("-m", *BRIEF, "seed=5,4", *naming)
    assert places("out") == dict(zip(expected, (3, 4, 5), strict=True))


def test_points_never_share_a_folder(command):
    sweep = ["-m", *BRIEF, "seed=0,1", "algorithm.lr=0.1,0.2"]
    assert "would both run in" in command(*sweep, "run_dir=out", "hydra.sweep.subdir=s${seed}", status=2)
    assert not Path("out").exists()
    command(*sweep, "run_dir=out/s${seed}")
    assert places("out") == {"s0/0": 0, "s0/1": 0, "s1/2": 1, "s1/3": 1}


def test_rerun_starts_afresh_from_a_stored_config(command):
    command("-m", *BRIEF, "seed=3,4", "run_dir=s")
    before = stamps("s")
    command("rerun", "s/1", "run_dir=same")
    command("rerun", "s/1", "stop.frames=512", "algorithm.hidden=[5]")
    assert Run("same").weights() == Run("s/1").weights()
    [other] = (RunDirectory(path).read_config() for path in Path("outputs").iterdir())
    assert (other["seed"], other["schedule_frames"], other["algorithm"]["hidden"]) == (4, 512, [5])
    assert "holds a run already" in command("rerun", "s/1", "run_dir=s/0", status=2)
    assert "Name one" in command("rerun", "s", status=2)
    assert stamps("s") == before
    advice = command("rerun", "s/1", "seed=4,5", status=2).partition("say: rlexp ")[2]
    command(*shlex.split(advice), "run_dir=more")
    assert Run("more/0").weights() == Run("s/1").weights()
