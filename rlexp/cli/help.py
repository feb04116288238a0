"""`--help`."""

import textwrap

from rlexp.cli.composer import Composer
from rlexp.experiment.building import OPTIONS

TEXT = """\
rlexp trains reinforcement-learning policies, on a laptop or a SLURM cluster. `python -m rlexp` is the same command.
New here? docs/tutorial.md takes about 20 minutes.

Train
  rlexp +experiment=pendulum                                  a tuned experiment
  rlexp +experiment=pendulum seed=3 algorithm.lr=1e-3         override any key
  rlexp algorithm=sac env.id=HalfCheetah-v5 stop.frames=1e6   any algorithm on any Gymnasium env
  rlexp -m +experiment=pendulum seed=0,1,2                    a sweep: one run for each combination
  rlexp +experiment=pendulum ensemble.members=10              an ensemble: ten independent seeds, and a report
  rlexp tune env.id=Acrobot-v1 stop.frames=1e5 --trials 30    a search for good settings, which writes best.yaml
  rlexp +experiment=pendulum launcher=slurm                   the same run, as SLURM jobs
  rlexp --config-dir my_conf +experiment=mine                 your own my_conf/experiment/mine.yaml
  rlexp env=mjlab env.id=Mjlab-Cartpole-Balance               a robot simulator; env=tensor for your own
  rlexp +experiment=cartpole_bc demos=FOLDER                  learn from a dataset alone
  rlexp topology=external env=external env.id=CartPole-v1     learn from simulators that use rlexp.PolicyClient

Act on a run, a sweep or an ensemble (each has its own --help)
  rlexp status DIR [--json]       how far it is, and the state of its jobs
  rlexp cancel DIR                stop at a checkpoint, as Ctrl-C does
  rlexp resume DIR [overrides]    carry on, or extend with a higher stop.frames
  rlexp rerun DIR [overrides]     start a fresh run from its config
  rlexp join DIR|HOST:PORT        add a collector from this shell
  rlexp report DIR...             rank settings over their seeds, and write report.html or --out fig.pdf
  rlexp eval DIR [--video]        play the trained policy
  rlexp record DIR --out FOLDER   write its episodes as a Minari dataset
  rlexp match DIR DIR...          play policies of several agents against each other
  rlexp export DIR                write it as ONNX and for torch.export
  rlexp sync DIR                  upload it to wandb, if it ran offline
  rlexp serve DIR                 answer outside simulators with the trained policy
  To read or resume a run that is in wandb, say wandb:ENTITY/PROJECT/RUN_ID for DIR or for init_from.

Bring your own
  rlexp check-env ID [overrides]         try an env for a few seconds, and say how to train on it
  rlexp new-algorithm NAME --from ppo    write a copy of it, and an experiment, into this folder

Groups, as group=option (the first is the default)
{groups}

Keys that you will want first
  seed  name  run_dir  device  init_from  imports  callbacks
  stop.frames  stop.episodes  stop.seconds  stop.eval_return     the first that is met ends the run
  algorithm.lr  algorithm.gamma  algorithm.hidden=[64,64]
  env.id  env.kwargs.NAME  env.num_envs  topology.collectors  topology.learners
  launcher.max_parallel  launcher.pack  launcher.learner.partition  launcher.learner.gpus_per_node

Flags (Hydra's; --hydra-help lists them all)
  -m, --multirun      sweep over values that are separated by commas; again in the same run_dir, it adds what is new
  --config-dir DIR    add a folder of your own configs
  --config-name NAME  start from NAME.yaml, here or in --config-path DIR
  --cfg job [-p KEY]  print every key and its value, and run nothing
  --info              show how the config was composed
  -sc install=bash    tab completion: eval "$(rlexp -sc install=bash)"
  --version

A run's metrics, checkpoints, policy and curve go to a new folder under outputs/, or to run_dir.
Exit status: 0 finished, 1 a run failed, 2 refused before starting, 130 or 143 interrupted."""


def help_text(composer: Composer) -> str:
    lines = []
    for group in ("experiment", *OPTIONS):
        options = " ".join(dict.fromkeys([*OPTIONS.get(group, ()), *composer.get_group_options(group)]))
        options = f"(none) {options}" if group == "experiment" else options
        lines.append(textwrap.fill(options, 110, initial_indent=f"  {group:<12}", subsequent_indent=" " * 14))
    return TEXT.format(groups="\n".join(lines))
