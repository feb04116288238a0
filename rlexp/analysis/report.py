"""A report's files: `report.html`, `report.csv`, `curves.csv`, `report.png`, and for a population `lineage.png`."""

import base64
import time
from collections.abc import Sequence
from pathlib import Path

import jinja2

from rlexp.analysis import charts, tables
from rlexp.analysis.comparison import ACTIVITIES, Task
from rlexp.analysis.lineage import draw_lineage, populations
from rlexp.analysis.statistics import chance_to_beat
from rlexp.run.directory import RunDirectory
from rlexp.run.files import read_json, write_atomic


def write_report(tasks: Sequence[Task], title: str, folder: Path) -> Path:
    """Write the files, and return the path of the HTML page."""
    files = {
        "report.csv": tables.as_csv(tables.data_rows(tasks)).encode(errors="backslashreplace"),
        "curves.csv": tables.curves_csv(tasks).encode(errors="backslashreplace"),
        "report.png": charts.overview(tasks),
        "report.html": _page(tasks, title).encode(errors="backslashreplace"),
    }
    evolved = populations([record for task in tasks for setting in task.settings for record in setting.records])
    if len(evolved) == 1:
        files["lineage.png"] = draw_lineage(*evolved.popitem(), "png")
    for name, data in files.items():
        write_atomic(folder / name, data, durable=False)
    return folder / "report.html"


def _inline(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _page(tasks: Sequence[Task], title: str) -> str:
    records = [record for task in tasks for setting in task.settings for record in setting.records]
    lineages = {
        folder.name: _inline(draw_lineage(folder, each, "svg")) for folder, each in populations(records).items()
    }
    studies = dict.fromkeys(filter(None, (record.run.study() for record in records)))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    return template.render(
        title=title,
        tasks=tasks,
        records=records,
        lineages=lineages,
        searches={study.name: search for study in studies if (search := read_json(RunDirectory(study).search))},
        now=time.strftime("%Y-%m-%d %H:%M"),
        header=tables.HEADER,
        text_row=tables.text_row,
        panels=charts.PANELS,
        picture=lambda name, task: _inline(charts.panel(name, task)),
        colours=charts.COLOURS,
        activities=ACTIVITIES,
        chance_to_beat=chance_to_beat,
    )
