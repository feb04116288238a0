import csv
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from rlexp.analysis import charts
from rlexp.cli.main import main
from tests.analysis.made_up import make_run
from tests.support import ROOT


@pytest.fixture
def drawn(monkeypatch):
    """Makes two settings of three seeds, and gives the axes of the figure that the flags lead to."""
    for number in range(6):
        make_run(f"s/{number}", [10, 20, 60, 100, 110, 120][number], seed=number % 3, lr=[0.2, 0.1][number // 3])
    figures, save = [], charts.save
    monkeypatch.setattr(
        charts, "save", lambda figure, *rest, **more: figures.append(figure) or save(figure, *rest, **more)
    )

    def drawn(*flags):
        assert main(["report", "s", *flags]) == 0
        return figures[-1].axes[0]

    return drawn


def test_a_figure_is_a_file_of_vectors_with_the_chosen_texts(drawn):
    axes = drawn("--out", "paper/fig.pdf", "--labels", "_ours $x$", "<theirs>", "--ylabel", "score", "--title", "T")
    assert Path("paper/fig.pdf").read_bytes().startswith(b"%PDF")
    assert b"/Subtype /Image" not in Path("paper/fig.pdf").read_bytes()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["_ours $x$ (3 seeds)", "<theirs> (3 seeds)"]
    assert "too few seeds" in axes.get_legend().get_title().get_text()
    assert [line.get_ydata()[-1] for line in axes.lines] == [30, 110]
    assert (axes.get_title(), axes.get_xlabel(), axes.get_ylabel()) == ("T", "frames", "score")
    drawn("--out", "fig.svg")
    assert "algorithm.lr=0.2 (3 seeds)</text>" in Path("fig.svg").read_text()


def test_the_metric_the_axis_and_smoothing(drawn):
    line = drawn("--out", "f.png", "--metric", "time/collecting", "--x", "seconds").lines[0]
    np.testing.assert_allclose(line.get_xydata(), [[i, 0.8 * i] for i in range(1, 11)])
    assert drawn("--out", "f.png", "--smooth", "3").lines[0].get_ydata()[[0, 4]] == pytest.approx([4.5, 15])
    assert drawn("--out", "f.png", "--smooth", "0.5").lines[0].get_ydata()[:2] == pytest.approx([3, 5])
    formatter = drawn("--out", "f.png").xaxis.get_major_formatter()
    assert [formatter(x) for x in (0.2, 400, 2500)] == ["0.2", "400", "2.5k"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "f.pdf", "--metric", "eval/retrun"], "Did you mean eval/return"),
        (["--out", "f.pdf", "--labels", "one"], "in this order: algorithm.lr=0.2; algorithm.lr=0.1"),
        (["--out", "f.pdf", "--smooth", "-1"], "--smooth cannot be"),
        (["--smooth", "3"], "is for a figure"),
    ],
)
def test_refusals(drawn, capsys, flags, message):
    assert main(["report", "s", *flags]) == 2
    assert message in capsys.readouterr().err
    assert not Path("f.pdf").exists()


def test_the_csv_has_every_seeds_curve(drawn):
    drawn()
    with open("s/curves.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["kind"] == "evaluation"]
    assert len(rows) == 60
    last = {(row["setting"], row["seed"]): float(row["return"]) for row in rows if row["frames"] == "1000"}
    assert last["algorithm.lr=0.2", "2"] == 60


@pytest.mark.slow
def test_the_page_from_a_variant_to_a_figure(shell):
    page = (ROOT / "docs/study.md").read_text()
    [python] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    commands = re.findall(r"^rlexp (.*)", "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)), re.MULTILINE)
    assert len(python.splitlines()) <= 30
    assert len(commands) == 3
    Path("my_ppo.py").write_text(python)
    outputs = [shell.start(*shlex.split(command)).wait(seconds=200) for command in commands]
    assert "Already finished: 4 of 6" in outputs[1]
    assert "PPO: algorithm=ppo\nPPO with rollback: algorithm=my_ppo\n" in outputs[2]
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
