"""The config of a run, apart from the algorithm's and the env's own keys. Defaults live in these dataclasses alone."""

from dataclasses import dataclass, field, replace
from typing import Any

from rlexp.config.env_schema import (
    SIMULATORS,
    AtariConfig,
    CartPoleConfig,
    EnvConfig,
    EnvPoolConfig,
    ExternalEnvConfig,
    JaxConfig,
    NoEnvConfig,
    PendulumConfig,
    PettingZooConfig,
    SimulatorConfig,
    WarpConfig,
)
from rlexp.config.fields import setting
from rlexp.config.references import Reference

MOST_JOBS = 10_000  # the collectors or learners of a run, and the runs of a sweep or an ensemble
USUAL_FRAMES = 1_000_000  # of a run that is given no limit
USUAL_SIMULATOR_STEPS = 24_000  # of each env, if that is more


@dataclass
class TopologyConfig:
    """Collector jobs; every batch comes from the current weights."""

    name: str = "sync"
    collectors: int = setting(
        2,
        "Collectors, over all learners and at least one for each. A batch is a fragment from each.",
        least=1,
        most=MOST_JOBS,
    )
    learners: int = setting(1, "Learner ranks, which average their gradients.", least=1, most=MOST_JOBS)
    min_collectors: int = setting(1, "Training pauses while fewer collectors than this are alive.", least=1)
    max_lag: int | None = setting(
        None, "`async`: weight versions that a fragment may be behind; null allows two rounds of collection.", least=0
    )
    lease_s: float = setting(3.0, "Silence after which the learner stops waiting for a collector.", least=2)
    stall_s: float | None = setting(
        None, "An env whose step or reset takes longer has hung; null learns this, from a minute up.", above=0
    )
    patience_s: float = setting(1800.0, "How long learners and collectors wait for each other.", above=0)

    # What the rest of rlexp needs to know about a topology. These are not settings.
    remote = True  # collectors are jobs of their own
    allows_lag = False
    worker_name = "collector"
    unit = "frames"  # what the run's clock counts

    def fragments_per_batch(self) -> int:
        return self.collectors


@dataclass
class AsyncConfig(TopologyConfig):
    """Collector jobs that keep working while the learner updates."""

    name: str = "async"

    allows_lag = True


@dataclass
class InlineConfig(TopologyConfig):
    """Collectors take turns inside the learner's process. A single local run starts no job."""

    name: str = "inline"

    remote = False


@dataclass
class DecentralizedConfig(TopologyConfig):
    """DD-PPO: each learner rank collects for itself, and ranks that fall behind cut their rollouts short."""

    name: str = "decentralized"
    collectors: int = setting(1, "Collectors, over all learners; raised to one for each.", least=1, most=MOST_JOBS)
    learners: int = setting(2, "Learner ranks, which average their gradients.", least=1, most=MOST_JOBS)
    quorum: float = setting(0.6, "Once this share of ranks has finished, the rest stop; 1 cuts none.", above=0, most=1)
    min_rollout: float = setting(0.25, "The share of `rollout_length` that a rank always collects.", above=0, most=1)

    remote = False


@dataclass
class ExternalConfig(TopologyConfig):
    """Collector jobs are HTTP gateways, and simulators outside rlexp drive the episodes."""

    name: str = "external"
    collectors: int = setting(1, "Gateways. Each one's fragment is a batch.", least=1, most=MOST_JOBS)
    max_lag: int | None = setting(
        None, "On-policy steps from weights more versions old are dropped; null keeps all.", least=1
    )
    host: str | None = setting(None, "The gateways' address; null is loopback, and on SLURM the node's own.")
    port: int | None = setting(
        None, "Gateway i listens on this port plus i; null takes free ones.", least=1, most=65535
    )
    certificate: str | None = setting(None, "A PEM file with the gateways' TLS certificate; null has rlexp make one.")
    private_key: str | None = setting(None, "A PEM file with that certificate's key, if it is not in the same file.")
    episode_timeout_s: float = setting(600.0, "An episode with no request for this long expires.", above=0)
    max_open_episodes: int = setting(10_000, "Episodes that one gateway keeps open.", least=1)
    max_queued_frames: int | None = setting(
        None, "Simulators are slowed while a gateway holds this many frames; null is two batches.", least=1
    )
    max_request_mb: float = setting(16.0, "The largest body of a request, in MiB.", least=0.01)

    allows_lag = True
    worker_name = "gateway"

    def fragments_per_batch(self) -> int:
        return 1


@dataclass
class OfflineConfig(TopologyConfig):
    """Nothing collects: the algorithm learns from `demos` alone. Every count of frames is a count of updates."""

    name: str = "offline"
    collectors: int = setting(1, "It has none, whatever this says.", least=1, most=MOST_JOBS)

    remote = False
    unit = "updates"


@dataclass
class TransportConfig:
    """torch RPC."""

    name: str = "rpc"
    interface: str | None = setting(
        None, "Network interface that the learner listens on; null is loopback for a local run with no `port`."
    )
    port: int | None = setting(None, "Port at which collectors join; null takes a free one.", least=1, most=65535)
    timeout_s: float = setting(15.0, "Deadline of one call, after which the collector dials again.", least=2)
    nccl: bool | str = setting(
        "auto",
        "Learners with a GPU each sum over NCCL: `auto` on one machine, `true` between machines too.",
        choices=("auto", True, False),
    )


@dataclass
class GlooConfig(TransportConfig):
    """torch.distributed, which carries nothing but signed data."""

    name: str = "gloo"


@dataclass
class TcpConfig(TransportConfig):
    """Signed messages over the connection by which a collector joins. It opens no other port."""

    name: str = "tcp"


@dataclass
class Resources:
    cpus_per_task: int = setting(1, "CPUs of each process, and so its number of torch threads.", least=1, most=4096)
    partition: str | None = setting(None, "SLURM: the partition; null, here and below, is the site's default.")
    gpus_per_node: int | None = setting(None, "SLURM: GPUs on each node of the job.", least=0)
    mem_gb: float | None = setting(None, "SLURM: memory on each node of the job.", above=0)
    timeout_min: int | None = setting(None, "SLURM: the time limit, at which the job is requeued.", least=1)
    account: str | None = setting(None, "SLURM: the account to charge.")
    qos: str | None = setting(None, "SLURM: the quality of service.")
    constraint: str | None = setting(None, "SLURM: features that the nodes must have.")
    setup: list[str] = setting([], "SLURM: shell commands that run before the job's own, such as `module load cuda`.")
    additional_parameters: dict[str, Any] = setting({}, "SLURM: any other option of sbatch, by its long name.")


@dataclass
class LearnerResources(Resources):
    tasks_per_node: int = setting(1, "SLURM: learner ranks on each node.", least=1)


@dataclass
class LauncherConfig:
    """Jobs are processes on this machine."""

    name: str = "local"
    learner: LearnerResources = setting(LearnerResources(), "What each learner rank gets.")
    collector: Resources = setting(Resources(), "What each collector gets.")
    max_parallel: int | None = setting(None, "Runs of a sweep at a time; null is what there is room for.", least=1)
    pack: int | None = setting(
        None, "SLURM: runs of one process that share a job at a time; null is a job for each.", least=1, most=4096
    )
    max_restarts: int = setting(3, "Times in a row that a job which dies is started again.", least=0)
    wait: bool = setting(True, "SLURM: stay and show progress; false submits and returns.")
    dry_run: bool = setting(False, "SLURM: print the sbatch scripts, and submit nothing.")


@dataclass
class SlurmConfig(LauncherConfig):
    """Jobs are SLURM's: for each run, a learner job and an array of collector jobs, unless runs are packed."""

    name: str = "slurm"


@dataclass
class LoggerConfig:
    """Mirror the run to Weights & Biases."""

    name: str = "wandb"
    mode: str = setting(
        "auto",
        "`auto` obeys `WANDB_MODE` and `wandb offline`, and is otherwise online when logged in.",
        choices=("auto", "online", "offline"),
    )
    project: str | None = setting(None, "The wandb project; null is `WANDB_PROJECT`, or else `rlexp`.")
    entity: str | None = setting(None, "The wandb team or user; null is `WANDB_ENTITY`, or else your default.")
    group: str | None = setting(None, "The wandb group; null is `WANDB_RUN_GROUP`, or else a sweep's folder name.")
    tags: list[str] = setting([], "Tags of the wandb run; with none, those of `WANDB_TAGS`.")
    timeout_s: float = setting(30.0, "How long wandb's service may take to start a run, and to finish one.", above=0)


@dataclass
class TensorBoardConfig(LoggerConfig):
    """Event files under the run's `tensorboard/`."""

    name: str = "tensorboard"


@dataclass
class NoLoggerConfig(LoggerConfig):
    """The run directory alone."""

    name: str = "none"


@dataclass
class StopConfig:
    frames: int | None = setting(
        None,
        "Stop after this many frames, rounded up to a whole batch. With no limit at all it is 1,000,000, or for a "
        "batched simulator 24,000 steps of each env if that is more.",
        least=1,
    )
    episodes: int | None = setting(None, "Stop after this many training episodes.", least=1)
    seconds: float | None = setting(None, "Stop after the learner has run this long, over all its starts.", above=0)
    eval_return: float | None = setting(None, "Stop when an evaluation reaches this mean return.")
    updates: int | None = setting(None, "Stop after this many optimiser steps, rounded up to a batch's.", least=1)


@dataclass
class EvalConfig:
    every_frames: int | None = setting(20_000, "Frames between evaluations; null evaluates only at the end.", least=1)
    episodes: int = setting(10, "Episodes of each evaluation.", least=1, most=1_000_000)
    max_steps: int = setting(100_000, "An evaluation episode that has not ended by now is cut.", least=1)
    background: bool = setting(
        False, "Evaluate in a job of its own, with a collector's resources, while training goes on."
    )
    wrappers: list[Any] | None = setting(None, "Evaluation's wrappers, in place of `env.wrappers`; null keeps those.")
    may_differ: bool = setting(False, "`eval.wrappers` may leave out a wrapper that changes observations or actions.")
    env_kwargs: dict[str, Any] | None = setting(None, "Arguments that are laid over `env.kwargs` in evaluation.")
    reward: str = setting(
        "own",
        "What `eval/return` sums: the env's `own` reward, from inside the wrappers, or the `wrapped` one.",
        choices=("own", "wrapped"),
    )
    deterministic: bool = setting(True, "Take the best action; false samples actions as in training.")
    video: bool = setting(False, "Film one more episode at each evaluation, into `videos/`.")

    def task(self) -> dict[str, Any]:
        """The settings that change what a score means, where they are not the defaults."""
        changed: dict[str, Any] = {"wrappers": self.wrappers, "env_kwargs": self.env_kwargs or None}
        changed["reward"] = None if self.reward == "own" else self.reward
        changed["deterministic"] = None if self.deterministic else False
        return {key: value for key, value in changed.items() if value is not None}


@dataclass
class CheckpointConfig:
    every_frames: int | None = setting(None, "Frames between checkpoints.", least=1)
    every_seconds: float | None = setting(300.0, "Seconds between checkpoints.", above=0)
    keep: int = setting(2, "How many of the newest checkpoints are kept.", least=1)
    refill_replay: bool = setting(False, "Resume even if a rank's share of replay is lost, and let that refill.")


@dataclass
class EvolveConfig:
    every_frames: int | None = setting(
        None, "Frames between rounds in which weak members take over from strong ones; null never evolves.", least=1
    )
    params: dict[str, Any] = setting({}, "The settings that evolve, as `{algorithm.lr: [low, high], ...}`.")
    share: float = setting(0.25, "The share of members that a round replaces; 0 only spreads them.", least=0, most=0.5)
    step: float = setting(0.1, "The most that a copied setting moves, as a share of its range.", least=0, most=1)


@dataclass
class EnsembleConfig:
    members: int | None = setting(
        None, "Train this many runs, with independent seeds; null is a single run.", least=1, most=MOST_JOBS
    )
    links: list[str] = setting([], "Files and folders here that are linked into each member's working folder.")
    subfolder: str | None = setting(None, "Members work in this folder inside their own, clear of the run's files.")
    evolve: EvolveConfig = setting(EvolveConfig(), "Population-based training.")


@dataclass
class AgentsConfig:
    policies: Any = setting(
        "by_name", "`by_name` (`red_0` plays `red`), `shared`, `separate`, or `{POLICY: [PATTERN, ...]}`.", fixed=True
    )
    identify: bool = setting(False, "Tell a shared policy which of its agents it is playing.", fixed=True)
    central_critic: bool = setting(False, "Critics also see `env.state()`, or else every observation.", fixed=True)
    fixed: dict[str, Any] = setting(
        {}, "Policies that do not learn, as `{POLICY: RUN}` or `{POLICY: random}`.", fixed=True
    )
    self_play: bool = setting(
        False, "One seat learns at a time, against the latest policy or earlier ones.", fixed=True
    )
    latest_share: float = setting(0.5, "Self-play: the share of episodes against the latest policy.", least=0, most=1)
    pool_size: int = setting(10, "Self-play: how many of the newest earlier policies are kept.", least=1, most=1000)
    pool_every_frames: int = setting(20_000, "Self-play: frames between additions to that pool.", least=1)
    zero_sum: bool | None = setting(
        None, "Score each side against random play; null does where the agents' returns cancel out."
    )
    late_reward_frames: int = setting(
        1000, "Frames for which an agent's last step waits for rewards that the env pays it later.", least=1
    )


@dataclass
class Config:
    algorithm: Any = setting(None, "The algorithm and its hyperparameters.")
    env: EnvConfig = setting(EnvConfig(), "The task.")
    topology: TopologyConfig = setting(TopologyConfig(), "Who collects, and when.")
    transport: TransportConfig = setting(TransportConfig(), "How collectors reach the learner.")
    launcher: LauncherConfig = setting(LauncherConfig(), "Where the jobs run.")
    logger: LoggerConfig = setting(LoggerConfig(), "Where the run is mirrored.")
    stop: StopConfig = setting(StopConfig(), "The first condition that is met ends the run.")
    eval: EvalConfig = setting(EvalConfig(), "Evaluation, on envs of its own.")
    checkpoint: CheckpointConfig = setting(CheckpointConfig(), "A run also checkpoints when it ends or is signalled.")
    ensemble: EnsembleConfig = setting(EnsembleConfig(), "Many seeds of the run.")
    seed: int = setting(0, "Every random stream of the run derives from it.", least=0, fixed=True)
    name: str | None = setting(None, "The run's name; null is the experiment's, or the algorithm's and the env's.")
    run_dir: str | None = setting(None, "The run's folder; null makes a new one under `outputs/`.")
    device: str = setting("auto", "The learner's device: `auto`, `cpu`, `cuda` or `cuda:1`.")
    collector_device: str = setting("cpu", "The device on which collectors act, spelt like `device`.")
    compile: bool | str = setting(
        "auto",
        "`auto` uses the row machine on a CPU; `true` also uses CUDA graphs on a GPU.",
        choices=("auto", True, False),
    )
    init_from: str | None = setting(None, "A run, checkpoint, policy file or ensemble to take the weights of.")
    imports: list[str] = setting([], "Your modules, imported in every job: to register an env or an algorithm.")
    callbacks: list[str] = setting([], "Import paths of your classes or modules with `on_episode_end` and the like.")
    schedule_frames: int | None = setting(
        None, "Frames over which schedules run; null follows `stop.frames`, also when a run is extended.", least=1
    )
    vars: dict[str, Any] = setting({}, "Values of your own, for interpolations such as `${vars.width}`.")
    agents: AgentsConfig = setting(AgentsConfig(), "Who plays each agent, under `env=pettingzoo`.")
    demos: str | None = setting(None, "A dataset to learn from: a Minari folder or local id, or an `.npz` file.")
    demo_share: float = setting(0.5, "The share of an off-policy batch that is drawn from `demos`.", least=0, most=1)
    demo_clip: bool = setting(False, "`demos` were recorded before their actions were clipped to the env's bounds.")
    references: list[Reference] = field(default_factory=list, repr=False, metadata={"omegaconf_ignore": True})
    """Not a setting: the values above that have come from the environment."""

    def __post_init__(self) -> None:
        if self.references:
            self.algorithm._references = self.references

    @property
    def is_offline(self) -> bool:
        return isinstance(self.topology, OfflineConfig)

    @property
    def planned_frames(self) -> int | None:
        """Where the run's clock will stop, if the config says."""
        limits = [self.stop.frames, self.stop.updates if self.is_offline else None]
        return min(filter(None, limits), default=None)

    @property
    def has_agents(self) -> bool:
        return self.env.name == "pettingzoo"

    @property
    def has_simulator(self) -> bool:
        """Whether the env is a batched simulator on tensors, which only the jobs that step it ever make."""
        return isinstance(self.env, SimulatorConfig)

    @property
    def batch_frames(self) -> int:
        return self.topology.fragments_per_batch() * self.env.num_envs * self.algorithm.rollout_length

    @property
    def eval_env(self) -> EnvConfig:
        wrappers = self.env.wrappers if self.eval.wrappers is None else self.eval.wrappers
        own = self.eval.env_kwargs or {}
        schedule = {name: points for name, points in self.env.schedule.items() if name not in own}
        return replace(self.env, wrappers=wrappers, kwargs=_laid_over(self.env.kwargs, own), schedule=schedule)

    @property
    def has_evaluator_job(self) -> bool:
        return self.eval.background or self.env.only_on_collectors

    @property
    def spaces_come_from_collectors(self) -> bool:
        """With `env.index_kwarg` and an evaluator job, every index is some job's, and the learner has none to try."""
        has_no_index = bool(self.env.index_kwarg) and self.eval.background and self.topology.remote
        return self.env.only_on_collectors or has_no_index or (self.has_simulator and self.topology.remote)

    def first_env_index(self, collector: int | None) -> int:
        """For `env.index_kwarg`. Evaluation (None) comes after the planned collectors, and before any that join."""
        planned = self.topology.collectors
        block = planned if collector is None else collector if collector < planned else collector + 1
        return block * self.env.num_envs

    @property
    def can_set_env_attributes(self) -> bool:
        """Whether a curriculum can reach the envs that training steps."""
        return self.env.name in ("gym", "atari", "pettingzoo") and self.topology.name not in ("external", "offline")

    def progress(self, frames: int) -> float:
        """How far the schedules have run, from 0 to 1."""
        return min(1.0, frames / self.schedule_frames) if self.schedule_frames else 0.0


def _laid_over(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _laid_over(under.get(key), value) for key, value in over.items()}
    return over


def options(*classes: Any) -> dict[str, type]:
    return {cls.name: cls for cls in classes}


GROUPS = {
    "env": options(
        EnvConfig,
        PendulumConfig,
        CartPoleConfig,
        AtariConfig,
        EnvPoolConfig,
        JaxConfig,
        WarpConfig,
        *SIMULATORS,
        PettingZooConfig,
        ExternalEnvConfig,
        NoEnvConfig,
    ),
    "topology": options(TopologyConfig, AsyncConfig, InlineConfig, DecentralizedConfig, ExternalConfig, OfflineConfig),
    "transport": options(TransportConfig, GlooConfig, TcpConfig),
    "launcher": options(LauncherConfig, SlurmConfig),
    "logger": options(LoggerConfig, TensorBoardConfig, NoLoggerConfig),
}
