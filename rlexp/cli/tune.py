"""`rlexp tune`: read the command, check it against what its folder holds, and run the search."""

import contextlib
import json
import os
import shlex
from argparse import Namespace
from pathlib import Path

from rlexp.cli.overrides import PARSER, normalize
from rlexp.cli.parser import Parser, only_prints, parse_request
from rlexp.cli.training import Training
from rlexp.cli.tuning_outcome import Tuned, write_best
from rlexp.cli.tuning_space import refuse_unsearchable, search_space
from rlexp.config.schema import MOST_JOBS, Config
from rlexp.core.errors import ConfigError
from rlexp.core.formatting import as_typed, count
from rlexp.experiment.building import config_values
from rlexp.experiment.same_setting import INCIDENTAL, flat_config
from rlexp.launch.checks import Probed, check_points
from rlexp.launch.control import cancel_runs
from rlexp.launch.display import Display
from rlexp.launch.fan_out import say_notes
from rlexp.launch.local import runs_that_fit
from rlexp.launch.point import Point
from rlexp.launch.resume import prepare_resume
from rlexp.launch.run_queue import RunQueue
from rlexp.launch.status import is_alive
from rlexp.launch.torchrun import is_torchrun
from rlexp.run.directory import TRIALS, RunDirectory, find_runs
from rlexp.run.locks import hold_lock
from rlexp.search.finals import choose_finalists, train_finalists
from rlexp.search.halving import rung_frames
from rlexp.search.journal import Journal
from rlexp.search.sampling import importances
from rlexp.search.trials import Trials
from rlexp.system.signals import Interrupt

USUAL_TRIALS, USUAL_SEEDS, SLOTS_ON_SLURM = 40, 5, 8
LIMITS = {"trials": (1, MOST_JOBS), "rungs": (1, 6), "finalists": (1, 20), "seeds": (3, 100)}


def _parse(arguments: list[str]) -> tuple[Namespace, Namespace]:
    """The search's own flags, and the rest as the main command reads them."""
    parser = Parser(
        "rlexp tune",
        usage="rlexp tune OVERRIDES... [--trials N] [options]",
        description="Search for good settings. The overrides and --config-dir are those of a run. A key may have a "
        "range: 'algorithm.lr=tag(log,interval(1e-5,1e-2))' or 'algorithm.gamma=choice(0.9,0.99)'. With none, the "
        "algorithm's own are searched. In the same run_dir, the command carries on.",
        allow_abbrev=False,
    )
    parser.add_argument("--trials", type=int, help=f"how many settings to try in all ({USUAL_TRIALS})")
    parser.add_argument("--rungs", type=int, default=3, help="lengths at which trials are compared; 1 stops none (3)")
    parser.add_argument("--sampler", choices=["tpe", "random"], default="tpe", help="how settings are drawn (tpe)")
    parser.add_argument("--finalists", type=int, default=3, help="how many of the best train on fresh seeds (3)")
    parser.add_argument("--seeds", type=int, help=f"how many fresh seeds ({USUAL_SEEDS})")
    flags, rest = parser.parse_known_args(arguments)
    for name, (least, most) in LIMITS.items():
        if (value := getattr(flags, name)) is not None and not least <= value <= most:
            raise ConfigError(f"--{name} cannot be {value}. Give it {least} to {most:,}.")
    if only_prints(request := parse_request(rest, may_be_agents=False)) or is_torchrun():
        raise ConfigError("tune only runs a search. Leave out torchrun, --cfg and --info.")
    request.multirun = False
    request.arguments = ["tune", *arguments]
    return flags, request


class _Command:
    def __init__(self, arguments: list[str]) -> None:
        self.flags, request = _parse(arguments)
        self._arguments = arguments
        # If a key is given twice, the later value is used.
        lines = {(line := normalize(each, sweeping=True)).partition("=")[0]: line for each in request.overrides}
        parsed = [PARSER.parse_override(line) for line in lines.values()]
        request.overrides = [str(each.input_line) for each in parsed if not each.is_sweep_override()]
        self._training = Training(request)
        self.home = RunDirectory(self._training.folder)
        self.probed: Probed = {}
        self.untuned = self.point([], None, self.home.path / TRIALS / "untuned")
        refuse_unsearchable(self.untuned.completed_config())
        self.space = search_space(self._training, parsed, set(lines), self._checked)
        check_points([self.untuned] * 2, probed=self.probed)  # for what runs cannot share

    def point(self, overrides: list[str], seed: int | None, folder: Path) -> Point:
        return self._training.variant(overrides, seed, RunDirectory(folder), self.home.path)

    def _checked(self, overrides: list[str]) -> Config:
        point = self.point(overrides, None, self.untuned.run.path)
        point.swept = []  # so that a refusal names no folder
        prepare_resume(point, deliberate=False)
        check_points([point], probed=self.probed)
        return point.config

    def journal(self) -> Journal:
        """The folder's search with this command's numbers, or a new one."""
        config, flags = self.untuned.config, self.flags
        new = Journal(
            self.home,
            self._arguments,
            os.getcwd(),
            setting=json.loads(json.dumps(config_values(config), default=str)),
            ranges={key: text for key, (text, _) in self.space.items()},
            rungs=rung_frames(config, flags.rungs),
            planned=flags.trials or USUAL_TRIALS,
            seeds=flags.seeds or USUAL_SEEDS,
        )
        if old := Journal.read(self.home):
            _refuse_another_search(old, new)
            new.trials, new.finalists = old.trials, old.finalists
            new.planned = max(flags.trials or old.planned, len(old.trials))
            new.seeds = max(flags.seeds or old.seeds, old.seeds if old.finalists else 0)
        elif find_runs(self.home.path):
            raise ConfigError(f"{self.home.path} holds runs that are no search. Choose another run_dir.")
        return new

    def slots(self) -> int:
        launcher = self.untuned.config.launcher
        usual = runs_that_fit([self.untuned]) if launcher.name == "local" else launcher.pack or SLOTS_ON_SLURM
        return launcher.max_parallel or usual


def _refuse_another_search(old: Journal, new: Journal) -> None:
    before, now = flat_config(old.setting), flat_config(new.setting)
    keys = [key for key in before | now if key != "run_dir" and not INCIDENTAL.fullmatch(key)]
    had = [
        f"{key.removesuffix('.name')}={as_typed(before.get(key))}" for key in keys if before.get(key) != now.get(key)
    ]
    spaceless = [{key: text.replace(" ", "") for key, text in each.ranges.items()} for each in (old, new)]
    if not had and spaceless[0] != spaceless[1]:
        had = [f"{key}={text}" for key, text in old.ranges.items()]
    if not had and old.rungs != new.rungs:
        had = ["--rungs", str(len(old.rungs))]
    if had:
        raise ConfigError(
            f"The search in {old.home.path} has other settings: {shlex.join(had)}. Repeat them, or choose another "
            "run_dir."
        )


def tune(arguments: list[str], interrupt: Interrupt, display: Display) -> Tuned:
    command = _Command(arguments)
    command.journal()  # a refusal comes before any folder is made
    home, ranges = command.home, {key: each for key, (_, each) in command.space.items()}
    interrupt.is_abrupt = False
    home.path.mkdir(parents=True, exist_ok=True)
    with hold_lock(home.search_lock, home.busy_message()), RunQueue(interrupt, display) as queue:
        (journal := command.journal()).write()
        _introduce(journal, command.untuned.config, display)
        say_notes([command.untuned] * 2, display)
        cancel_runs([run for run in find_runs(home.path) if is_alive(run)])  # those that a killed search has left
        trials = Trials(journal, ranges, command.flags.sampler, command.point, queue, command.slots(), command.probed)
        if not trials.run():
            return Tuned(home.path)
        journal.importances = importances(ranges, journal.trials)
        choose_finalists(journal, command.flags.finalists, command.point)
        display.say(f"Training {', '.join(journal.finalists)} on {journal.seeds} fresh seeds.")
        finalists = train_finalists(journal, command.point, queue)
        outcome = Tuned(home.path, finalists=finalists, importances=journal.importances)
        if "finished" in outcome.statuses():
            write_best(home, command.point(finalists[0].overrides, None, home.path).completed_config())
    return outcome


def _introduce(journal: Journal, config: Config, display: Display) -> None:
    lengths = " > ".join(f"{frames:,}" for frames in journal.rungs)
    display.say(
        f"{config.name}: {count(journal.planned, 'trial')} of {lengths} {config.topology.unit}, in {journal.home.path}"
    )
    for key, text in journal.ranges.items():
        display.say(f"  {key}={text}")


def resume_search(journal: Journal, overrides: list[str], interrupt: Interrupt, display: Display) -> Tuned:
    own = f"run_dir={journal.home.path}".replace("${", "\\${")
    arguments = [each for each in journal.arguments if not each.startswith("run_dir=")]
    with contextlib.chdir(journal.cwd if os.path.isdir(journal.cwd) else os.getcwd()):
        return tune([*arguments, *overrides, own], interrupt, display)
