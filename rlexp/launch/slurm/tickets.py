"""The queue that packed jobs share: a folder in which each run that has not ended has a ticket.

12          the ticket, which names the run's folder
12.claim    made by the one job that trains it. The file server decides who is first, and no cache
jobs.json   the ids of the packed jobs
7031.left   that job has ended of its own accord, and another may take its place
closed      no more tickets will come
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rlexp.launch.slurm.cluster import JobState
from rlexp.run.directory import RunDirectory
from rlexp.run.files import exists, read_json, refresh, write_json

IN_LINE = JobState("PENDING", "(Pack)")


class Tickets:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, name: str, run: RunDirectory) -> None:
        write_json(self.folder / name, {"run": str(run.path)}, durable=False)

    def run_of(self, name: str) -> RunDirectory | None:
        return RunDirectory(ticket["run"]) if (ticket := read_json(self.folder / name)) else None

    def remove(self, name: str) -> None:
        """Its claim stays, for a machine whose cache still shows the ticket."""
        (self.folder / name).unlink(missing_ok=True)

    def holders(self) -> dict[str, str | None]:
        """Each ticket in order, with the job that has claimed it."""
        refresh(self.folder)
        files = set(os.listdir(self.folder)) if self.folder.is_dir() else set()
        names = sorted(filter(str.isdecimal, files), key=int)
        return {name: self.holder(name) if f"{name}.claim" in files else None for name in names}

    def holder(self, name: str) -> str | None:
        with suppress(OSError):
            return (self.folder / f"{name}.claim").read_text() or None
        return None

    def claim(self, name: str, job: str) -> bool:
        try:
            with (self.folder / f"{name}.claim").open("x") as file:
                file.write(job)
        except (FileExistsError, FileNotFoundError):
            return False
        return True

    def release(self, name: str) -> None:
        (self.folder / f"{name}.claim").unlink(missing_ok=True)

    def withdraw(self, name: str, queue: Mapping[str, JobState]) -> None:
        """Remove the ticket, unless a job is training its run."""
        if self.claim(name, "nobody") or ((job := self.holder(name)) and not queue.get(job, IN_LINE).running):
            self.remove(name)

    def jobs(self) -> list[str]:
        return list(read_json(self.folder / "jobs.json").get("jobs", []))

    def add_job(self, job: str) -> None:
        write_json(self.folder / "jobs.json", {"jobs": [*self.jobs(), job]})

    def jobs_for(self, name: str) -> list[str]:
        """The job that has the ticket, or else all that might take it. None once its run has ended."""
        if not exists(self.folder / name):
            return []
        return [job] if (job := self.holder(name)) else self.jobs()

    def leave(self, job: str) -> None:
        (self.folder / f"{job}.left").touch()

    def has_left(self, job: str) -> bool:
        return exists(self.folder / f"{job}.left")

    def close(self) -> None:
        with suppress(FileNotFoundError):
            (self.folder / "closed").touch()

    def is_closed(self) -> bool:
        return exists(self.folder / "closed")


def in_line(jobs: Mapping[str, JobState]) -> dict[str, JobState]:
    """What a run that no job has taken waits for: its turn in a job that runs, or else the start of the first."""
    running = next((job for job, state in jobs.items() if state.running), None)
    return {running: IN_LINE} if running else dict(list(jobs.items())[:1])
