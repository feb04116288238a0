"""Writing the report of a sweep or an ensemble when it ends, and its summary in wandb."""

import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rlexp.experiment.building import build_option
from rlexp.launch.ensemble.members import objective, record_ensemble
from rlexp.launch.status import run_status
from rlexp.run.directory import RunDirectory, find_runs, require_runs
from rlexp.run.files import exists
from rlexp.run.wandb_mirror import mirror_report
from rlexp.run.wandb_settings import WandbSettings, read_settings, settle_study, stored_settings

if TYPE_CHECKING:
    from rlexp.analysis.comparison import Task


def without_trials(runs: Sequence[RunDirectory]) -> Sequence[RunDirectory]:
    """A search is judged by its runs on fresh seeds. Its trials are shown only while there is nothing else."""
    return [run for run in runs if not run.is_trial()] or runs


def compare_runs(runs: Sequence[RunDirectory]) -> list["Task"]:
    from rlexp.analysis.comparison import compare
    from rlexp.analysis.records import read_record

    return compare([read_record(run, run_status(run)) for run in without_trials(runs)])


def write_summary(folder: Path, wandb: WandbSettings) -> list["Task"]:
    """`wandb` has the settings of the launch that is ending."""
    from rlexp.analysis.report import write_report
    from rlexp.analysis.tables import data_rows

    runs = require_runs(folder)
    for ensemble in {run.path.parent for run in runs if run.member is not None}:
        record_ensemble(ensemble)
    write_report(tasks := compare_runs(runs), folder.name, folder)
    values = runs[0].read_config()
    logger = build_option("logger", values["logger"])
    if logger.name == "wandb":
        name = settle_study(RunDirectory(folder), wandb).run_name or values["name"]
        score = objective([run_status(run)["objective"] for run in without_trials(runs)])
        mirror_report(RunDirectory(folder), f"{name} summary", vars(logger), data_rows(tasks), score)
    return tasks


def write_summary_if_last(run: RunDirectory) -> None:
    """For a job: write its study's report, if no launcher waits to do so and every other run has ended."""
    if not (study := run.study()) or run.read_config()["launcher"]["wait"]:
        return
    try:
        if all(exists(each.result) for each in find_runs(study)):
            write_summary(study, (stored_settings(run) or read_settings()).for_another_run())
        elif run.member is not None:
            record_ensemble(run.path.parent)
    except Exception:  # a failed report must not change the job's exit status
        traceback.print_exc()
