import csv
import json
import os
import random
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from rlexp.algorithms import ALGORITHMS
from rlexp.cli.parser import parse_request
from rlexp.cli.training import Training
from rlexp.cli.tuning_space import search_space
from rlexp.run.directory import RunDirectory, find_runs
from tests.support import SMALL, Run, wait_until

BRIEF = [*SMALL, "topology=inline", "logger=none", "stop.frames=1536", "algorithm.hidden=[8]", "eval.every_frames=null"]
LR = "algorithm.lr=tag(log,interval(1e-5,1e-2))"
FEW = ["--finalists=1", "--seeds=3", "run_dir=search"]


@pytest.fixture
def command(command_here, monkeypatch):
    """Draws nothing."""
    monkeypatch.setattr("rlexp.run.curve.leave_curve", bool)
    monkeypatch.setattr("rlexp.analysis.charts.overview", lambda tasks: b"")
    monkeypatch.setattr("rlexp.analysis.charts.panel", lambda name, task: b"")
    return command_here


def journal():
    return json.loads(Path("search/search.json").read_text())


def config_of(folder):
    return RunDirectory(folder).read_config()


def test_a_search_from_its_trials_to_its_best_file(command):
    search = ["tune", *BRIEF, "topology.collectors=1", "algorithm.minibatch_size=64", LR, *FEW]
    output = command(*search, "--trials=3")
    first = journal()
    assert first["rungs"] == [512, 1536] and sorted(trial["frames"] for trial in first["trials"]) == [512, 512, 1536]
    winner = max(first["trials"], key=lambda trial: trial["scores"][0])
    assert winner["frames"] == 1536 and list(first["finalists"]) == ["untuned", f"trial_{winner['number']}"]
    trial = Run(f"search/trials/{winner['number']}")
    assert "Resuming at 512" in trial.events and config_of(trial.path)["schedule_frames"] == 1536
    trial.assert_one_curve()

    finals = {name: [Run(f"search/final/{name}/{i}") for i in range(3)] for name in first["finalists"]}
    seeds = [[config_of(run.path)["seed"] for run in runs] for runs in finals.values()]
    assert seeds[0] == seeds[1] and len({*seeds[0], config_of(trial.path)["seed"]}) == 4
    means = {name: sum(run.result["objective"] for run in runs) / 3 for name, runs in finals.items()}
    with open("search/report.csv") as file:
        assert {row["setting"]: float(row["mean"]) for row in csv.DictReader(file)} == pytest.approx(means)
    assert "3 fresh seeds" in output and "interval(1e-5,1e-2)" in Path("search/report.html").read_text()

    best = finals[max(means, key=means.get)][0]
    rest = ["logger=none", f"seed={seeds[0][0]}"]
    command("--config-path", "search", "--config-name", "best", *rest, "run_dir=again")
    assert Run("again").weights() == best.weights()
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(Path("search/best.yaml").read_text())
    as_experiment = Training(parse_request(["--config-dir", "conf", "+experiment=mine"])).config
    assert vars(as_experiment.algorithm) == config_of(best.path)["algorithm"]

    stamps = [run.metrics.stat().st_mtime_ns for run in find_runs("search")]
    command("resume", "search")
    assert [run.metrics.stat().st_mtime_ns for run in find_runs("search")] == stamps
    assert "stop.frames=1536" in command(*search, "stop.frames=3000", status=2)
    assert "interval(1e-5,1e-2)" in command(*search, "algorithm.lr=choice(0.1,0.2)", status=2)
    assert "optimizer_kwargs.amsgrad=null" in command(*search, "algorithm.optimizer_kwargs.amsgrad=true", status=2)
    assert "holds a search" in command("-m", *BRIEF, "seed=0,1", "run_dir=search", status=2)
    command(*search, "--trials=4")
    assert [each["values"] for each in journal()["trials"][:3]] == [each["values"] for each in first["trials"]]
    assert len(journal()["trials"]) == 4 and journal()["finalists"].items() >= first["finalists"].items()


def test_trials_that_fail_or_do_not_go_together_end_no_search(command, monkeypatch):
    draws = iter([("1e30", "32", "64"), ("0.01", "8", "128"), ("0.01", "32", "64")])
    keys = "algorithm.lr", "algorithm.rollout_length", "algorithm.minibatch_size"
    monkeypatch.setattr("rlexp.search.trials.propose", lambda *_: dict(zip(keys, next(draws), strict=True)))
    ranges = [f"{key}=choice({values})" for key, values in zip(keys, ["1e30,0.01", "8,32", "64,128"], strict=True)]
    fixed = [each for each in BRIEF if "rollout" not in each]
    monkeypatch.setattr("rlexp.search.sampling.FEWEST_TO_WEIGH", 99)
    command("tune", *fixed, *ranges, "--trials=3", "--rungs=1", *FEW)
    diverged, refused, sound = journal()["trials"]
    assert "diverged" in diverged["error"] and "do not go together" in refused["error"] and sound["scores"]
    assert list(journal()["finalists"]) == ["untuned", "trial_2"]


def test_a_search_in_which_all_fails_stops_early_and_can_be_tried_again(command):
    search = ["tune", *BRIEF, "algorithm.lr=interval(1e29,1e30)", "--trials=1000", *FEW]
    for _ in range(2):
        assert "Every trial so far has failed" in command(*search, status=1)
        assert 8 <= len(journal()["trials"]) < 100 and not Path("search/best.yaml").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["algorithm.lr=interval(1e-2,1e-5)"], "the lower first"),
        (["algorithm.lr=tag(log,interval(0,1))"], "must begin above 0"),
        (["algorithm.lr=tag(lg,interval(0.1,1))"], "The only tag is log"),
        (["algorithm.lr=interval(-1,1)"], "includes -1"),
        (["algorithm.gamma=choice(0.9,1.5,0.99)"], "includes 1.5"),
        (["algorithm.epochs=interval(1.5,4)"], "takes whole numbers"),
        (["algorithm.epochs=range(4,1)"], "1 to 100 choices"),
        (["algorithm.minibatch_size=64,1000000"], "more than a batch"),
        (["algorithm.lrr=interval(0.1,1)"], "Did you mean"),
        (["seed=0,1"], "no setting to search"),
        (["algorithm=ppo,dqn"], "one algorithm"),
        (["stop.frames=1000,2000"], "could not be compared"),
        (["env.max_episode_steps=100,200"], "could not be compared"),
        (["stop.eval_return=100"], "stop.eval_return=null"),
        (["ensemble.members=2"], "--seeds"),
        (["transport.port=7311"], "cannot share"),
        (["--trials=0"], "--trials cannot be 0"),
    ],
)
def test_a_wrong_search_is_refused_before_any_folder_is_made(command, arguments, message):
    assert message in command("tune", *BRIEF, *arguments, "run_dir=search", status=2)
    assert not Path("search").exists()


@pytest.mark.parametrize(
    ("start", "written", "message"),
    [
        ("tune", "choice(0.9, 0.99", "cannot be read"),
        ("-m", "choice(0.9, \u22120.99)", "cannot be read"),
        ("tune", "0.9", "is no range"),
    ],
)
def test_a_wrong_range_in_a_file_is_named(command, start, written, message):
    Path("mine/experiment").mkdir(parents=True)
    file = f"# @package _global_\nhydra:\n  sweeper:\n    params:\n      algorithm.gamma: {written}\n"
    Path("mine/experiment/ranged.yaml").write_text(file, encoding="utf-8")
    output = command(start, "--config-dir", "mine", "+experiment=ranged", *BRIEF, "run_dir=search", status=2)
    assert "algorithm.gamma=" in output and message in " ".join(output.split())


@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_algorithms_own_ranges_are_values_that_it_takes(name):
    training = Training(parse_request([f"algorithm={name}"]))
    here = RunDirectory("here")
    space = search_space(training, [], {"algorithm.lr"}, lambda each: training.variant(each, 0, here, here.path).config)
    shipped = {key for cls in ALGORITHMS[name].__mro__ for key in vars(cls).get("search_ranges", {})}
    assert set(space) == {f"algorithm.{key}" for key in shipped - {"lr"}}


@pytest.mark.slow
def test_a_search_that_is_killed_five_times_loses_no_trial_and_repeats_none(shell):
    arguments = ["tune", *BRIEF, "stop.frames=4608", LR, "--trials=18", *FEW]
    rng, seen = random.Random(0), []
    for kill in range(5):
        command = shell.start(*arguments) if kill % 2 == 0 else shell.start("resume", "search")
        wait_until(lambda: "Trial " in command.output, "a trial")  # noqa: B023
        time.sleep(rng.uniform(0, 0.5))
        os.kill(command.process.pid, signal.SIGKILL)
        if kill % 2:  # its runs too, as in a power cut
            shell.close()
        command.wait(-signal.SIGKILL)
        seen.append(journal()["trials"])
    shell.run("resume", "search")
    trials = journal()["trials"]
    assert len(trials) == 18 and Path("search/best.yaml").exists()
    for before in seen:
        for old, new in zip(before, trials, strict=False):
            assert old["values"] == new["values"] and old["scores"] == new["scores"][: len(old["scores"])]
    for trial in trials:
        run = Run(f"search/trials/{trial['number']}")
        run.assert_one_curve()
        assert run.result["objective"] == trial["scores"][-1][0] and run.result["frames"] == trial["frames"]
        assert run.result["updates"] == trial["frames"] // 256 * 2
        assert len(run.column("eval/return") + run.column("eval/final_return")) == len(trial["scores"])
    shell.assert_nothing_left()


@pytest.mark.slow
def test_cancel_stops_a_search(shell):
    command = shell.start("tune", *BRIEF, "stop.frames=1e9", LR, *FEW)
    Run("search/trials/0").wait_for_more_frames()
    assert "still going" in shell.run("resume", "search", status=2)
    shell.run("cancel", "search")
    assert "rlexp resume" in command.wait(143)
    assert all(not trial["scores"] and not trial["error"] for trial in journal()["trials"])
    shell.assert_nothing_left()


def test_hydras_sweeper_keeps_its_study_in_a_storage(command):
    stored = ["hydra.sweeper.storage=sqlite:///study.db", "hydra.sweeper.study_name=mine", "hydra.sweeper.n_trials=2"]
    for folder in ("first", "second"):
        ranges = [LR, "algorithm.epochs=interval(1,3)", "algorithm.activation=tanh,relu"]
        command("-m", *BRIEF, "stop.frames=256", "hydra/sweeper=optuna", *stored, *ranges, f"run_dir={folder}")
    with closing(sqlite3.connect("study.db")) as database:
        values = [value for (value,) in database.execute("select value from trial_values")]
    runs = [*find_runs("first"), *find_runs("second")]
    assert values == [Run(run.path).result["objective"] for run in runs] and len(values) == 4
    best = yaml.safe_load(Path("second/optimization_results.yaml").read_text())
    settings = runs[values.index(max(values))].read_config()["algorithm"]
    assert best["best_value"] == max(values) and len(best["best_params"]) == 3
    assert all(settings[key.removeprefix("algorithm.")] == value for key, value in best["best_params"].items())
