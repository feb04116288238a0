"""What a collector process works with: envs of its own, or a gateway for other people's."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from rlexp.config.schema import Config
from rlexp.run.directory import RunDirectory
from rlexp.run.events import tell
from rlexp.run.files import read_json, write_json

if TYPE_CHECKING:
    from rlexp.collect.collector import Worker

WorkerMaker = Callable[[Config, int, int], "Worker"]


def worker_maker(token: str, run: RunDirectory | None, say: Callable[[str], object] | None = None) -> WorkerMaker:
    """`run` is None on a machine that cannot see the run's folder. `say` is for a process with a terminal."""

    def make(config: Config, index: int, seed: int) -> "Worker":
        if say:
            say(f"Joined as collector {index}.")
            if run:
                run.register("collector", index)
        if config.topology.name != "external":
            from rlexp.collect.collector import Collector

            return Collector.from_config(config, index, seed)
        from rlexp.external.gateway import Gateway

        def announce(url: str) -> None:
            address = str(run.path) if run else url
            line = f"Gateway {index} is at {url}. In a simulator: client = rlexp.PolicyClient({address!r})"
            if run:
                write_json(run.last_port(index), {"port": int(url.rpartition(":")[2])}, durable=False)
                run.amend("collector", index, url=url)
                tell(run, line)
            if say:
                say(line)

        last_port = read_json(run.last_port(index)).get("port", 0) if run else 0
        return Gateway(config, index, seed, token, last_port, announce)

    return make
