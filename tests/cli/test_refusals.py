import pytest

from rlexp.cli.main import main

REFUSALS = [
    ("algorithm.lrr=1", "Did you mean algorithm.lr?"),
    ("+algorithm.lrr=1", "Did you mean algorithm.lr?"),
    ("++sed=1", "Did you mean seed?"),
    ("lr=1", "Did you mean algorithm.lr?"),
    ("stop={framez:1}", "Did you mean stop.frames?"),
    ("env.id=Pendulm-v1", "Did you mean Pendulum-v1?"),
    ("env=CartPole-v1", "say env.id=CartPole-v1"),
    ("env.kwargs.gravity=1", "gravity"),
    ("env=pendulum env.kwargs.gg=1", "Did you mean env.kwargs.g?"),
    ("+experiment=pendlum", "Did you mean experiment=pendulum?"),
    ("+experiment=pendulum algorithm=sac", "is tuned for ppo"),
    ("+experiment=pendulum env.id=Acrobot-v1", "env=gym env.id=Acrobot-v1"),
    ("algorithm=sac env=cartpole", "needs continuous actions"),
    ("algorithm=dqn", "needs discrete actions"),
    ("algorithm=a3c topology=decentralized", "Use topology=async"),
    ("launcher=slurm launcher.dry_run=true device=cuda", "Add launcher.learner.gpus_per_node=1"),
    ("launcher=slurm launcher.dry_run=true collector_device=cuda", "Add launcher.collector.gpus_per_node=1"),
    ("launcher=slurm launcher.dry_run=true run_dir=100%", "another run_dir"),
    ("join 127.0.0.1:1", "RLEXP_TOKEN"),
    ("algorithm.name=sac", "Say algorithm=OPTION"),
    ("device=cuda:99", "device=cuda:99"),
    ("device=gpu", "Choose auto, cpu, cuda"),
    ("env.num_envs=0", "env.num_envs must be at least 1"),
    ("topology.collectors=-1", "topology.collectors must be at least 1"),
    ("algorithm.hidden=[64,0]", "algorithm.hidden must be at least 1"),
    ("algorithm.hidden=64", "a list"),
    ("algorithm.lr=nan", "finite"),
    ("algorithm.minibatch_size=1e6", "more than a batch"),
    ("stop.frames=1.5", "a whole number"),
    ("stop.seconds=9 algorithm.lr_schedule=linear", "no length for it"),
    ("stop.eval_return=1 eval.every_frames=null", "Set eval.every_frames"),
    ("topology.max_lag=2", "topology=async"),
    ("seed=1,2", "add -m"),
    ("eval.episodes=1e9", "eval.episodes must be at most 1000000"),
    ("env.num_envs=1e8", "env.num_envs must be at most"),
    ("algorithm.hidden=[50000,50000]", "algorithm.hidden must be at most"),
    (f"algorithm.hidden={[30000] * 200}".replace(" ", ""), "Lower algorithm.hidden"),
    ("algorithm.rollout_length=1e9", "algorithm.rollout_length must be at most"),
    ("algorithm.rollout_length=1e7 env.num_envs=1e5", "Lower env.num_envs, algorithm.rollout_length"),
    ("algorithm=sac algorithm.replay_capacity=1e11 stop.frames=100", "algorithm.replay_capacity must be at most"),
    ("ensemble.members=1e6", "ensemble.members must be at most"),
    ("topology.collectors=1e6 launcher=slurm launcher.dry_run=true", "topology.collectors must be at most"),
    ("-m seed=range(1000000) launcher=slurm launcher.dry_run=true", "A sweep can have 10,000 runs"),
    ("-m seed=range(200) ensemble.members=100", "over seed and ensemble.members"),
    ("seed=", "has no value"),
    ("~seed", "cannot be removed"),
    ("hydra/launcher=submitit_slurm", "launcher=slurm"),
    ("hydra.run.dir=x", "run_dir"),
    ("launcher.dry_run=true", "Add launcher=slurm"),
    ("transport.interface=no-such-thing", "is not up"),
    ("imports=[no_such_module]", "no_such_module"),
    ("init_from=nowhere", "There is no policy"),
    ("run_dir=/dev/null/run", "not a folder"),
    ("-m seed=0,1 env.id=Pendulum-v1,Pendulm-v1", "At #1 seed=0 env.id=Pendulm-v1"),
    ("-m seed=0,-1 run_dir=a/b/c", "seed must be at least 0"),
    ("-m seed=0,1 transport.port=5000", "cannot share a transport.port"),
    ("--config-dir nowhere", "is not a folder"),
    ("--frobnicate", "--help"),
    ("statu x", "Did you mean status?"),
    ("resume nowhere", "There is no run"),
]


@pytest.mark.parametrize(("command", "explanation"), REFUSALS)
def test_bad_input_is_explained_and_leaves_nothing(command, explanation, capsys, tmp_path):
    assert main(command.split()) == 2
    message = capsys.readouterr().err
    assert explanation in message
    assert len(message.splitlines()) <= 3
    assert not list(tmp_path.iterdir())


def test_cuda_with_no_gpu_is_refused(shell, tmp_path):
    output = shell.run("device=cuda", status=2, CUDA_VISIBLE_DEVICES="")
    assert "needs a GPU" in output and "device=cpu" in output and "Traceback" not in output
    assert not (tmp_path / "outputs").exists()
