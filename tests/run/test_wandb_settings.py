"""wandb's variables, its settings files and its agent, with the real client."""

import json
import os
import sys
from contextlib import closing
from pathlib import Path

import pytest
import wandb
import yaml

from rlexp.cli.main import main
from rlexp.launch.ensemble.study_report import write_summary_if_last
from rlexp.run.directory import RunDirectory
from rlexp.run.wandb_settings import VARIABLES, read_settings
from tests.run.wandb_service import BRIEF, KEY, Service, assert_whole, id_of
from tests.support import Run, files_with, repeats
from tests.trust.licensed import SECRET

LABELS = {"PROJECT": "mine", "ENTITY": "team", "TAGS": "a,b", "RUN_GROUP": "g", "NAME": "n", "NOTES": "why"}
LABELS |= {"JOB_TYPE": "train", "RUN_ID": "chosen"}
WANDB = [sys.executable, "-m", "wandb"]


def set_variables(monkeypatch, values):
    for name, value in values.items():
        monkeypatch.setenv(f"WANDB_{name}", value)


def labels(service, run):
    keys = ("project", "entity", "tags", "groupName", "displayName", "notes", "jobType")
    return [service.runs[run].get(key) for key in keys]


@pytest.mark.slow
def test_after_wandb_offline_a_logged_in_ensemble_sends_nothing(service, shell, tmp_path, monkeypatch):
    shell.command(*WANDB, "offline").wait()
    shell.run(*BRIEF, "ensemble.members=2", "run_dir=all")
    assert len(list(tmp_path.glob("all/**/offline-run-*"))) == 3 and not service.requests
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    assert main(["resume", str(tmp_path / "all")]) == 0  # which only logs the report again
    assert len(list(tmp_path.glob("all/**/offline-run-*"))) == 4 and not service.requests


@pytest.mark.thorough
def test_the_last_job_on_slurm_logs_the_report_in_the_launchers_mode(service, tmp_path, monkeypatch):
    with monkeypatch.context() as launcher:
        launcher.setenv("WANDB_MODE", "offline")
        assert main([*BRIEF, "ensemble.members=1", "run_dir=all"]) == 0
    member = RunDirectory("all/member_0")
    member.config.write_text(member.config.read_text().replace("wait: true", "wait: false"))
    write_summary_if_last(member)
    assert len(list(tmp_path.glob("all/wandb/offline-run-*"))) == 2 and not service.requests


@pytest.mark.thorough
def test_members_use_the_server_that_the_working_folder_names(service, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_BASE_URL")
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/settings").write_text(f"[default]\nbase_url = {service.url}\nproject = filed\n")
    (users := tmp_path / ".config/wandb").mkdir(parents=True)
    with closing(Service()) as usual:
        (users / "settings").write_text(f"[default]\nbase_url = {usual.url}\n")
        assert main([*BRIEF, "ensemble.members=1", "run_dir=all"]) == 0
    assert [each["project"] for each in service.runs.values()] == ["filed"] * 2 and not usual.requests


@pytest.mark.parametrize("folder", ["wandb", ".wandb"])
def test_settings_are_read_as_the_client_reads_them(tmp_path, monkeypatch, folder):
    for place, text in {folder: "mode = dryrun\nproject = own", "user": "project = any\nrun_notes = hi"}.items():
        (tmp_path / place).mkdir()
        (tmp_path / place / "settings").write_text(f"[default]\n{text}\nentity = filed\n")
    monkeypatch.delenv("WANDB_MODE")
    variables = {name: value for name, value in LABELS.items() if name not in ("PROJECT", "NOTES")}
    set_variables(monkeypatch, variables | {"CONFIG_DIR": "user", "BASE_URL": "http://127.0.0.1:1", "SWEEP_ID": "s"})
    theirs = wandb.Settings(settings_system="user/settings")
    theirs.update_from_system_settings()
    theirs.update_from_env_vars(os.environ)
    expected = {name: getattr(theirs, name) for name in VARIABLES} | {"run_tags": list(theirs.run_tags)}
    assert {name: getattr(read_settings(), name) for name in VARIABLES} == expected and expected["project"] == "own"


def test_variables_are_obeyed_and_later_ones_do_not_move_the_run(service, train, monkeypatch):
    set_variables(monkeypatch, LABELS)
    run = train(*BRIEF, "logger.mode=offline")
    set_variables(monkeypatch, dict.fromkeys([*LABELS, "SWEEP_ID"], "other"))
    assert main(["sync", str(run.path)]) == 0
    assert list(service.runs) == ["chosen"] and "sweep" not in service.runs["chosen"]
    assert labels(service, "chosen") == ["mine", "team", ["a", "b"], "g", "n", "why", "train"]
    assert_whole(service, run)


@pytest.mark.thorough
def test_keys_beat_variables_and_a_run_keeps_its_place_and_its_id_to_itself(service, train, monkeypatch, capsys):
    set_variables(monkeypatch, LABELS)
    first = train(*BRIEF, "logger.group=ours", "logger.tags=[c]")
    second = train(*BRIEF, "seed=1", into="second")
    assert id_of(first) == "chosen" != id_of(second) and "wandb has a run chosen already" in second.events
    set_variables(monkeypatch, dict.fromkeys(LABELS, "other"))
    assert main(["resume", str(first.path), "stop.frames=2048"]) == 0
    assert labels(service, "chosen")[:4] == ["mine", "team", ["c"], "ours"] and len(service.runs) == 2
    assert_whole(service, first)
    assert_whole(service, second)
    with closing(Service()) as other:
        monkeypatch.setenv("WANDB_BASE_URL", other.url)
        assert main(["sync", str(first.path)]) == 1 and not other.runs
    assert f"the run is on {service.url}" in capsys.readouterr().err


@pytest.mark.thorough
def test_a_run_that_the_release_logged_stays_in_its_project(service, train, monkeypatch):
    run = train(*BRIEF, "logger.project=rlexp")
    (run.path / "wandb/settled.json").unlink()
    set_variables(monkeypatch, {"PROJECT": "other", "RUN_ID": "other"})
    train(*BRIEF, "stop.frames=2048")
    assert [each["project"] for each in service.runs.values()] == ["rlexp"]
    assert_whole(service, run)


def drive(service, shell, trial):
    """Runs the real `wandb sweep`, and the real `wandb agent` for one trial."""
    trial = {"env": "cartpole", "topology": "inline", "stop.frames": 512, "eval.episodes": 2, **trial}
    sweep = {"program": "-mrlexp", "method": "grid", "metric": {"name": "eval/final_return", "goal": "maximize"}}
    sweep["parameters"] = {key: {"value": value} for key, value in trial.items()}
    (shell.cwd / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    shell.command(*WANDB, "sweep", "--project", "search", "sweep.yaml").wait()
    service.trials.append(trial)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    output = shell.command(*WANDB, "agent", "--count", "1", "lab/search/sweep1", PATH=path).wait()
    assert "Finished" in output or "Report" in output, output


@pytest.mark.slow
def test_an_agent_drives_an_ensemble_as_one_trial(service, shell, tmp_path):
    algorithm = {"hidden": [8, 8], "rollout_length": 32, "normalize_observations": False}
    drive(service, shell, {"ensemble.members": 2, "run_dir": "all", "algorithm": algorithm, "eval.every_frames": None})
    members = [Run(tmp_path / f"all/member_{number}") for number in (0, 1)]
    sweeps = {name: each.get("sweep") for name, each in service.runs.items()}
    assert sweeps == {"trial1": "sweep1", id_of(members[0]): None, id_of(members[1]): None}
    assert {each["project"] for each in service.runs.values()} == {"search"}
    score = json.loads((tmp_path / "all/ensemble.json").read_text())["summary"]["iqm"]
    assert service.summary("trial1")["eval/final_return"] == pytest.approx(score)
    assert service.config("trial1")["algorithm"] == algorithm
    for member in members:
        config = service.config(id_of(member))
        assert config["algorithm"].items() >= algorithm.items() and config["eval"]["every_frames"] is None
        assert_whole(service, member)


@pytest.mark.thorough
def test_a_trial_stays_one_run_when_it_is_resumed_and_synced(service, shell, run):
    drive(service, shell, {"run_dir": str(run.path), "logger.project": "ignored", "algorithm.lr": 1e-5})
    assert main(["resume", str(run.path), "stop.frames=5000"]) == main(["sync", str(run.path)]) == 0
    assert [(name, each["project"], each["sweep"]) for name, each in service.runs.items()] == [
        ("trial1", "search", "sweep1")
    ]
    assert_whole(service, run)
    assert not any(KEY.encode() in file.read_bytes() for file in run.path.glob("wandb/*.json"))


@pytest.mark.parametrize(
    "shape",
    [
        pytest.param(["topology=inline"], marks=pytest.mark.slow),
        *repeats(([],), (["-m", "seed=0,1"],), (["ensemble.members=2"],)),
    ],
)
def test_a_secret_is_in_no_request_and_no_file(service, shell, tmp_path, shape):
    licensed = ["env=gym", "env.id=tests.trust.licensed:Rig-v0", "env.kwargs.licence=${oc.env:LICENCE}"]
    shell.run(*BRIEF, *licensed, *shape, "run_dir=all", LICENCE=SECRET)
    sent = b"".join(service.bodies)
    assert b"${oc.env:LICENCE}" in sent and SECRET.encode() not in sent and files_with(SECRET, tmp_path) == []
    assert not any(token.read_bytes() in sent for token in tmp_path.rglob("token"))
