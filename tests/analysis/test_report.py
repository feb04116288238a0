"""Reports over made-up runs whose right ranking is known."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from rlexp.algorithms.sac.config import SAC
from rlexp.cli.main import main
from tests.analysis.made_up import make_run

NASTY = '=cmd|"<script>document.title=1</script>$x^$ é'


def report(capsys, *arguments):
    assert main(["report", *map(str, arguments)]) == 0
    output = capsys.readouterr().out
    page = Path(output.rpartition("Report: ")[2].strip())
    assert page.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    with page.with_suffix(".csv").open(newline="") as file:
        return output, list(csv.DictReader(file))


def test_seeds_are_pooled_across_folders_and_settings_ranked(capsys):
    for seed in range(6):
        for i, (lr, level) in enumerate([(0.1, 10), (0.2, 20), (0.3, 10.5)]):
            make_run(f"{'ab'[seed % 2]}/{3 * seed + i}", level + seed, seed=seed, lr=lr, name=f"run {seed}")
    make_run("again", 25, seed=5, lr=0.2)
    make_run("failed", None, "failed", seed=6, lr=0.2, error="Training diverged")
    output, rows = report(capsys, "a", "b", "b", "again", "failed")
    assert [(row["setting"], row["seeds"], float(row["iqm"]), row["failed"]) for row in rows] == [
        ("algorithm.lr=0.2", "6", 22.5, "1"),
        ("algorithm.lr=0.3", "6", 13.0, "0"),
        ("algorithm.lr=0.1", "6", 12.5, "0"),
    ]
    assert [row["p_beats_next"] and float(row["p_beats_next"]) for row in rows] == [1, pytest.approx(21 / 36), ""]
    assert 20 <= float(rows[0]["iqm_low"]) < 22.5 < float(rows[0]["iqm_high"]) <= 25
    assert "#1 is better than #2" in output and "1 with a repeated seed" in output
    assert "Too few seeds to tell which setting is best: 3" in report(capsys, "a")[0]


def test_a_setting_whose_seeds_mostly_fail_does_not_rank_first(capsys):
    for seed in range(5):
        make_run(f"all/sound{seed}", 10, seed=seed, lr=0.1)
        make_run(f"all/wild{seed}", *((99, "finished") if seed == 0 else (None, "failed")), seed=seed, lr=9)
    _, rows = report(capsys, "all")
    assert [(row["setting"], row["failed"]) for row in rows] == [("algorithm.lr=0.1", "0"), ("algorithm.lr=9", "4")]


def test_close_settings_are_not_told_apart(capsys):
    for seed in range(12):
        make_run(f"sweep/{seed}", seed, seed=seed, lr=1 + seed % 2)
    assert "Too few seeds to tell #1 from #2" in report(capsys, "sweep")[0]


def test_envs_algorithms_and_unfinished_runs_are_kept_apart(capsys):
    make_run("all/2026", 1)
    make_run("all/unfinished", 1000, None, seed=1)
    make_run("all/sac", 50, None, algorithm=SAC())
    make_run("all/other", 5, env="Other-v0")
    make_run("all/new", None, None, env="New-v0")
    with open("all/sac/metrics.jsonl", "a") as file:
        file.write('{"frames": 99')
    _, rows = report(capsys, "all")
    assert [(row["env"], row["rank"], row["setting"], row["iqm"], row["notes"]) for row in rows] == [
        ("New-v0", "1", "made up", "", "1 interrupted"),
        ("Other-v0", "1", "made up", "5.0", ""),
        ("Pendulum-v1", "1", "algorithm=sac", "50.0", "return: so far, 1 interrupted"),
        ("Pendulum-v1", "2", "algorithm=ppo", "1.0", "1 interrupted"),
    ]
    assert main(["report", "nothing"]) == 2 and "no run in nothing" in capsys.readouterr().err


def nasty_report(capsys):
    for seed in range(3):
        make_run(f"<i>/{seed}", seed, seed=seed, name=NASTY, env=NASTY)
    make_run("<i>/3", None, "failed", seed=3, name=NASTY, env=NASTY, error=NASTY)
    return report(capsys, "<i>")


def test_text_is_no_formula_in_the_csv(capsys):
    [row] = nasty_report(capsys)[1]
    assert row["setting"] == row["env"] == row["errors"] == f"'{NASTY}"


@pytest.mark.browser
def test_the_page_in_a_browser(capsys):
    nasty_report(capsys)
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "this test needs chromium on PATH"
    with sync_playwright() as playwright:
        arguments = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=program, args=arguments).new_page()
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(url := Path("<i>/report.html").absolute().as_uri())
        assert [each for each in requests if not each.startswith("data:")] == [url] and not messages
        assert page.title() == "<i>: rlexp report" and not page.locator("script, i").count()
        assert page.locator(".ranking td").all_inner_texts()[:4] == ["1", NASTY, "3", "1"]
        assert page.locator(".failure pre").inner_text() == NASTY
        assert "more collectors would help" in page.locator(".time").inner_text()
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 4 and all(widths), json.dumps(widths)
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
