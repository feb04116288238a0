"""The commands that look at or act on runs which were started elsewhere: `status`, `cancel` and `join`."""

import json
import os
import re

from rlexp.cli.parser import Parser
from rlexp.cli.summary import show_table
from rlexp.core.errors import ConfigError
from rlexp.core.formatting import count, number
from rlexp.launch.control import cancel_runs, cancel_search, join_address, join_folder
from rlexp.launch.display import Terminal
from rlexp.launch.point import label
from rlexp.launch.status import is_alive, queued_jobs, run_status
from rlexp.run.directory import RunDirectory, require_runs
from rlexp.run.locks import is_locked
from rlexp.run.time_shares import describe_shares
from rlexp.system.phase import Phase
from rlexp.system.signals import catch_signals


def status(arguments: list[str]) -> int:
    parser = Parser("rlexp status", description="Show how far a run or a sweep is, and the state of its SLURM jobs.")
    parser.add_argument("dir", help="the folder of a run, sweep, ensemble or search")
    parser.add_argument("--json", action="store_true", help="print an object for a run, and a list for a sweep")
    flags = parser.parse_args(arguments)
    folder = RunDirectory(flags.dir).path
    runs = require_runs(flags.dir)
    terminal = Terminal()
    statuses = [run_status(run) for run in runs]
    is_sweep = runs[0].path != folder
    if flags.json:
        print(json.dumps(statuses if is_sweep else statuses[0], indent=2))
        return 0
    rows = []
    for run, each in zip(runs, statuses, strict=True):
        name = label(str(run.path.relative_to(folder)), each["swept"]) if is_sweep else each["name"]
        phase = f" ({each['phase']})" if each["status"] == "running" and each["phase"] != Phase.TRAINING else ""
        score = number(each["objective"] if each["status"] in ("finished", "paused") else each["train_return"])
        if each["objective_source"] == "recent_training":
            score += " (training)"
        jobs = [f"{job['role']} {job['job_id']} {job['state'].lower()} {job['where']}".strip() for job in each["jobs"]]
        rows.append([name, each["status"] + phase, f"{each['frames']:,}", score, jobs[0] if jobs else ""])
        rows += [["", "", "", "", job] for job in jobs[1:]]
    show_table(terminal, ["run", "status", "frames", "return", "jobs"], rows)
    if not is_sweep and statuses[0]["time_shares"]:
        terminal.say(f"Time: {describe_shares(statuses[0]['time_shares'])}")
    for run, each in zip(runs, statuses, strict=True):
        if each["error"]:
            terminal.say(f"\n{run.path}: {each['error']}")
    return 0


def cancel(arguments: list[str]) -> int:
    parser = Parser("rlexp cancel", description="Stop runs at a checkpoint, and wait until their jobs are gone.")
    parser.add_argument("dir", help="the folder of a run, sweep, ensemble or search")
    folder = parser.parse_args(arguments).dir
    if is_locked((home := RunDirectory(folder)).search_lock):
        cancel_search(home)
        Terminal().say("Cancelled the search. `rlexp resume` carries it on.")
        return 0
    runs = [run for run in require_runs(folder) if is_alive(run) or queued_jobs(run)]
    if not runs:
        Terminal().say(f"Nothing is running in {folder}.")
        return 0
    cancel_runs(runs)
    Terminal().say(f"Cancelled {count(len(runs), 'run')}. `rlexp resume` carries on from the last checkpoint.")
    return 0


def join(arguments: list[str]) -> int:
    parser = Parser("rlexp join", description="Add one collector to a live run, until the run ends or Ctrl-C.")
    parser.add_argument("run", help="the run's folder, or the learner's HOST:PORT with the token in RLEXP_TOKEN")
    parser.add_argument(
        "--transport", choices=["rpc", "gloo", "tcp"], help="insist on a transport; by default, the learner's"
    )
    parser.add_argument("--wait", type=float, default=60, help="seconds to wait for a learner at HOST:PORT (60)")
    flags = parser.parse_args(arguments)
    terminal = Terminal()
    with catch_signals() as interrupt:
        if not os.path.exists(flags.run) and (match := re.fullmatch(r"[^/]+:(\d+)", flags.run)):
            if not 0 < int(match[1]) < 65536:
                raise ConfigError(f"{match[1]} is not a port. Give the learner's transport.port.")
            reason = join_address(flags.run, flags.transport, flags.wait, interrupt, terminal.say)
        else:
            reason = join_folder(RunDirectory(flags.run), flags.transport, interrupt, terminal.say)
    terminal.say(f"Left, since {reason}.")
    return 128 + interrupt.received[0] if interrupt.received else 0
