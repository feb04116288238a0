"""Population-based training, with real jobs."""

import itertools
import json
import math
import shutil
import signal
from pathlib import Path

import pytest
import yaml

import rlexp
from rlexp.cli.main import main
from rlexp.experiment.evolving_keys import Range
from rlexp.launch.ensemble import evolution
from tests.support import Run, wait_until

PARAMS = "ensemble.evolve.params={algorithm.lr:[1e-7,1e-2],algorithm.epochs:[2,4]}"
POPULATION = ["+experiment=cartpole", "topology=inline", "eval.episodes=5", "eval.every_frames=null", "logger=none"]
POPULATION += ["ensemble.members=4", "ensemble.evolve.every_frames=2048", PARAMS, "stop.frames=6144"]


def members(folder):
    return [Run(f"{folder}/member_{i}") for i in range(4)]


def lineage(folder):
    return json.loads(Path(folder, "ensemble.json").read_text())["lineage"]


def assert_one_curve(run):
    """A member that takes over gets the other's count of updates, which is lower if that one makes fewer epochs."""
    run.assert_one_curve(("frames", "seconds"))
    took_over_at = {each["frames"] for each in lineage(run.path.parent) if run.path.name == f"member_{each['member']}"}
    for before, after in itertools.pairwise(run.metrics):
        assert after["updates"] >= before["updates"] or before["frames"] in took_over_at


@pytest.fixture
def _members_run_here(monkeypatch):
    """One after another in the test's process, which spares a second for each member and round."""

    monkeypatch.setattr("rlexp.launch.run_queue.trains_here", bool)


def test_a_wide_range_is_logarithmic():
    assert Range(1e-6, 1e-2, False).value(0.5) == 1e-4 and Range(0.8, 1, False).value(0.5) == 0.9
    assert Range(1e-6, 1e-2, False).place(1e-3) == pytest.approx(0.75) and Range(2, 4, True).value(7) == 4


@pytest.mark.usefixtures("_members_run_here")
@pytest.mark.slow
def test_the_weakest_takes_the_strongests_whole_checkpoint_and_nearby_settings(monkeypatch):
    copies, take_over = [], evolution._take_over

    def watched(child, parent):
        scores = [run.result["objective"] for run in members("all")]
        assert scores[child.member] == min(scores) and scores[parent.member] == max(scores)
        take_over(child, parent)
        ours, theirs = (max(run.checkpoints.iterdir(), key=lambda each: int(each.name)) for run in (child, parent))
        copies.append(all((ours / file.name).read_bytes() == file.read_bytes() for file in theirs.iterdir()))

    monkeypatch.setattr(evolution, "_take_over", watched)
    assert main([*POPULATION, "algorithm.lr_schedule=constant", "run_dir=all"]) == 0 and copies == [True, True]
    params = json.loads(Path("all/ensemble.json").read_text())["initial_params"]
    assert sorted(int(4 * Range(1e-7, 1e-2, False).place(each["algorithm.lr"])) for each in params) == [0, 1, 2, 3]
    assert [(list(each), each["frames"]) for each in lineage("all")] == [
        (["frames", "member", "parent", "params"], x) for x in (2048, 4096)
    ]
    for entry in lineage("all"):
        rate = entry["params"]["algorithm.lr"]
        assert 0 < abs(math.log10(rate / params[entry["parent"]]["algorithm.lr"])) <= 0.5
        rows = members("all")[entry["member"]].metrics
        assert next(row["lr"] for row in rows if row["frames"] > entry["frames"]) == rate
        params[entry["member"]] = entry["params"]
    for run, own in zip(members("all"), params, strict=True):
        assert_one_curve(run)
        assert yaml.safe_load((run.path / "config.yaml").read_text())["algorithm"]["epochs"] == own["algorithm.epochs"]
        assert run.result["status"] == "finished" and sum("eval/final_return" in row for row in run.metrics) == 1
    assert "Lineage of all" in Path("all/report.html").read_text() and Path("all/lineage.png").exists()
    assert len(Path("all/report.csv").read_text().splitlines()) == 2, "the members are one setting"
    assert main(["resume", "all", "stop.frames=10240"]) == 0 and lineage("all")[-1]["frames"] == 8192
    assert main(["resume", "all/member_1", "stop.frames=1e5"]) == 2


@pytest.mark.slow
@pytest.mark.usefixtures("_members_run_here")
def test_a_launcher_that_dies_while_it_copies_loses_nothing(monkeypatch):
    assert main([*POPULATION, "run_dir=whole"]) == 0
    remove = shutil.rmtree

    def dying(path, **options):
        remove(path, **options)
        if Path(path).name == "2048" and not options:  # the child now has no checkpoint at all
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", dying)
        assert main([*POPULATION, "run_dir=broken"]) == 130
    assert main([*POPULATION, "run_dir=broken"]) == 0 and lineage("broken") == lineage("whole")
    assert [run.weights() for run in members("broken")] == [run.weights() for run in members("whole")]


@pytest.mark.usefixtures("_members_run_here")
@pytest.mark.parametrize(("share", "status"), [(0.25, 0), (0, 1)])
@pytest.mark.slow
def test_a_member_that_diverges_is_replaced_unless_none_are(share, status):
    wild = ["ensemble.evolve.params={algorithm.lr:[1e-30,1e38]}", "ensemble.evolve.step=0", "algorithm.activation=relu"]
    assert main([*POPULATION, *wild, f"ensemble.evolve.share={share}", "run_dir=all"]) == status
    assert bool(lineage("all")) == bool(share)


@pytest.mark.slow
def test_with_fewer_slots_than_members_and_through_signals(shell):
    command = shell.start(*POPULATION, "launcher.max_parallel=2", "run_dir=all")
    wait_until(lambda: members("all")[2].path.joinpath("metrics.jsonl").exists(), "the third member")
    command.process.send_signal(signal.SIGINT)
    assert "rlexp resume" in command.wait(130)
    command = shell.start("resume", "all")
    wait_until(lambda: members("all")[0].frames > 2048, "the second round")
    shell.close()
    shell.assert_nothing_left()
    shell.run("resume", "all")
    assert [each["frames"] for each in lineage("all")] == [2048, 4096]
    for run in members("all"):
        assert_one_curve(run)
        assert (run.result["status"], run.result["frames"]) == ("finished", 6144)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("ensemble.evolve.params={lr:[1e-4,1e-2]}", "Did you mean algorithm.lr"),
        ("ensemble.evolve.params={algorithm.memory_size:[8,64]}", "cannot evolve"),
        ("ensemble.evolve.params={algorithm.gamma:[0.9,1.5]}", "must be at most 1"),
        ("ensemble.evolve.params={algorithm.lr:[1e-2,1e-4]}", "low below high"),
        ("ensemble.evolve.params={algorithm.minibatch_size:[64,1e6]}", "more than a batch"),
        ("ensemble.evolve.every_frames=null", "needs all of"),
        ("launcher.wait=false", "starts each round"),
    ],
)
def test_mistakes_are_refused(override, message):
    with pytest.raises(rlexp.ConfigError, match=message):
        rlexp.train_ensemble([*POPULATION, override], 4, output_dir="all")
    assert not Path("all").exists()
