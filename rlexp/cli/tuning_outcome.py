"""What a search leaves and prints at its end: `best.yaml`, and the finalists' scores."""

import shlex
from dataclasses import dataclass, field

import numpy as np
import yaml

from rlexp.analysis.statistics import Estimate, estimate, iqm
from rlexp.analysis.tables import interval_text
from rlexp.cli.summary import Launched, show_table
from rlexp.config.references import as_interpolations
from rlexp.config.schema import Config
from rlexp.core.formatting import count, number
from rlexp.experiment.building import config_values
from rlexp.launch.display import Terminal
from rlexp.launch.ensemble.study_report import write_summary
from rlexp.run.directory import RunDirectory
from rlexp.run.files import write_atomic
from rlexp.search.finals import Finalist

GROUPS = ("algorithm", "env", "topology")
OF_THE_LAUNCH = ("launcher", "logger", "transport", "ensemble", "checkpoint", "seed", "run_dir", "vars")


def write_best(home: RunDirectory, config: Config) -> None:
    """Every setting is written out, so that the file means the same when a default changes."""
    values = {key: x for key, x in as_interpolations(config_values(config)).items() if key not in OF_THE_LAUNCH}
    defaults = [{f"override /{group}": values[group].pop("name")} for group in GROUPS]
    text = yaml.safe_dump({"defaults": defaults, **values}, sort_keys=False, allow_unicode=True)
    write_atomic(home.best_setting, f"# @package _global_\n{text}".encode())


@dataclass
class Tuned(Launched):
    finalists: list[Finalist] = field(default_factory=list)
    """The best first. Empty if the search was stopped before its finals."""
    importances: dict[str, float] = field(default_factory=dict)

    def statuses(self) -> set[str]:
        """A finalist that fails on a seed is a finding, and no failure of the search."""
        statuses = {result.status for each in self.finalists for _, result in each.runs}
        if not statuses or statuses - {"finished", "failed"}:
            return {"interrupted"}
        return {"finished" if self.finalists[0].merit > -np.inf else "failed"}

    def show(self, terminal: Terminal) -> None:
        folder = shlex.quote(str(self.folder))
        if "interrupted" in self.statuses():
            return terminal.say(f"The search is not over. To carry on: rlexp resume {folder}")
        [task, *_] = write_summary(self.folder, self.finalists[0].runs[0][0].wandb_settings())
        terminal.say(f"\nOn {count(len(self.finalists[0].runs), 'fresh seed')}, which chose no trial:", "bold")
        header = ["setting", "IQM", "95% interval", "mean", "95% interval", "notes", "overrides"]
        show_table(terminal, header, [_row(each) for each in self.finalists])
        terminal.say(task.verdict)
        if self.importances:
            shares = (f"{key} {share:.0%}" for key, share in self.importances.items())
            terminal.say(f"What mattered: {', '.join(shares)}")
        terminal.say(f"Report: {self.folder / 'report.html'}")
        if "finished" in self.statuses():
            terminal.say(f"Best:   {RunDirectory(self.folder).best_setting}")
            terminal.say(f"To train it: rlexp --config-path {folder} --config-name best")
        else:
            errors = [result.error for each in self.finalists for _, result in each.runs if result.error]
            Terminal(stderr=True).say(f"No setting is safe from failing, so none is the best. {errors[0]}", "red")


def _row(finalist: Finalist) -> list[str]:
    scores = [result.objective for _, result in finalist.runs if result.objective is not None]
    estimates = [estimate(scores, statistic) if scores else Estimate(None) for statistic in (iqm, np.mean)]
    cells = [text for each in estimates for text in (number(each.value), interval_text(each))]
    failed = len(finalist.runs) - len(scores)
    return [finalist.name, *cells, f"{failed} failed" if failed else "", " ".join(finalist.overrides)]
