"""wandb as a mirror of the run directory. It has a thread of its own, so that it cannot stop or slow training."""

import logging
import netrc
import os
import queue
import re
import shlex
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rlexp.config.schema import LoggerConfig
from rlexp.run.directory import RunDirectory
from rlexp.run.files import write_atomic
from rlexp.run.mirror import Mirror
from rlexp.run.result import Result

log = logging.getLogger(__name__)

FINISH_S = 60.0
BACKLOG = 10_000


def choose_mode(config: LoggerConfig) -> str:
    """Choose online or offline here, since wandb itself would prompt for a key, or raise without a terminal."""
    if config.mode != "auto":
        return config.mode
    if (asked := os.environ.get("WANDB_MODE")) in ("offline", "disabled"):
        return asked
    return "online" if is_logged_in() else "offline"


def is_logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    try:
        hosts = netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False
    return urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc in hosts


class WandbMirror(Mirror):
    def __init__(
        self,
        run: RunDirectory,
        config: LoggerConfig,
        name: str,
        values: Mapping[str, Any],
        level: int = logging.WARNING,
    ) -> None:
        """`level` is the log level of the line that says where the run can be seen."""
        self._level = level
        self._run, self._config, self._name, self._values = run, config, name, values
        self._exit_code = 1
        self._tasks: queue.Queue[Callable[[Any], None] | None] = queue.Queue()
        self._thread = threading.Thread(target=self._work, name="wandb", daemon=True)
        if config.name == "wandb":
            self._thread.start()

    def log(self, row: Mapping[str, float]) -> None:
        if self._tasks.qsize() < BACKLOG:
            self._submit(lambda session: session.log(dict(row)))

    def log_checkpoint(self, folder: Path) -> None:
        self._submit(lambda session: _log_checkpoint(session, folder))

    def log_video(self, file: str, frames: int) -> None:
        def task(session: Any) -> None:
            import wandb

            session.log({"eval/video": wandb.Video(file, format=file[-3:]), "frames": frames})  # type: ignore[arg-type]

        self._submit(task)

    def log_report(self, rows: Sequence[Mapping[str, Any]], picture: Path) -> None:
        """`rows` are a report's settings, the best first."""

        def task(session: Any) -> None:
            import wandb

            table = wandb.Table(list(rows[0]), [list(row.values()) for row in rows], allow_mixed_types=True)
            session.log({"report/table": table, "report/curves": wandb.Image(str(picture))})
            session.summary.update({f"best/{key}": value for key, value in rows[0].items()})

        self._submit(task)
        self._exit_code = 0

    def summarize(self, result: Result) -> None:
        summary = {f"result/{key}": value for key, value in vars(result).items() if key != "run_dir"}
        self._submit(lambda session: session.summary.update(summary))
        self._exit_code = int(result.status == "failed")

    def close(self) -> None:
        self._submit(lambda session: session.finish(exit_code=self._exit_code))
        self._submit(None)
        if self._thread.is_alive():
            self._thread.join(FINISH_S)
        if self._thread.is_alive():
            log.warning("wandb did not finish within %.0f s. %s", FINISH_S, self._how_to_sync())

    def _submit(self, task: Callable[[Any], None] | None) -> None:
        if self._thread.is_alive():
            self._tasks.put(task)

    def _work(self) -> None:
        # Artifacts are otherwise staged under the home folder, which is small on clusters.
        staging = str(self._run.wandb / "staging")
        ours = os.environ.setdefault("WANDB_DATA_DIR", staging) == staging
        try:
            self._mirror()
        finally:
            if ours:
                del os.environ["WANDB_DATA_DIR"]

    def _mirror(self) -> None:
        try:
            session = self._start()
        except Exception as error:
            log.warning("wandb could not start, and the run goes on without it: %s", error)
            return
        level = logging.WARNING
        while task := self._tasks.get():
            try:
                task(session)
            except Exception as error:
                log.log(level, "wandb failed, and the run goes on; metrics.jsonl has everything: %s", error)
                level = logging.INFO

    def _start(self) -> Any:
        self._run.wandb.mkdir(exist_ok=True)
        import wandb

        config, mode = self._config, choose_mode(self._config)
        id_file = self._run.wandb / "id"
        if not id_file.exists():
            write_atomic(id_file, uuid.uuid4().hex[:12].encode())
        session = wandb.init(
            id=id_file.read_text(),
            resume="allow" if mode == "online" else None,
            mode=mode,  # type: ignore[arg-type]
            project=config.project,
            entity=config.entity,
            group=config.group,
            tags=config.tags,
            name=self._name,
            config=dict(self._values),
            dir=self._run.path,
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", x_disable_machine_info=mode != "online"),
        )
        # Plot against `frames`, since wandb's own step cannot go back after a crash, or continue offline.
        session.define_metric("frames")
        session.define_metric("*", step_metric="frames")
        if self._values.get("eval", {}).get("background") or self._values.get("env", {}).get("only_on_collectors"):
            for name in ("eval/return", "eval/return_std"):
                session.define_metric(name, step_metric="eval/frames")
        if mode == "offline":
            log.log(self._level, "wandb is offline. %s", self._how_to_sync())
        elif mode == "online":
            log.log(self._level, "wandb: %s", session.url)
        return session

    def _how_to_sync(self) -> str:
        return f"To upload this run: wandb sync {shlex.quote(str(self._run.wandb))}/*run-*"


def _log_checkpoint(session: Any, folder: Path) -> None:
    import wandb

    artifact = wandb.Artifact(f"checkpoint-{session.id}", type="model", metadata={"frames": int(folder.name)})
    try:
        for file in sorted(folder.iterdir()):
            if not re.fullmatch(r"replay-\d+\.safetensors", file.name):
                artifact.add_file(str(file), skip_cache=True)
    except (FileNotFoundError, ValueError):
        log.info("%s was replaced by a newer checkpoint before wandb came to it", folder)
    else:
        session.log_artifact(artifact, aliases=[f"frames-{folder.name}"])
