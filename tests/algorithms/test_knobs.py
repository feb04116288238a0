"""The settings that papers change: each does what it says, and nothing else."""

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym

import rlexp
from rlexp.algorithms import ALGORITHMS
from rlexp.algorithms.noise import CorrelatedNoise
from rlexp.algorithms.policy import Exploration
from rlexp.algorithms.runner import PolicyRunner
from rlexp.core.spaces import Spaces
from rlexp.extend import MLP
from rlexp.nn.encoders import make_encoder
from rlexp.nn.optimizers import OptimizerSettings
from rlexp.nn.parameters import FlatParameters, in_role
from rlexp.nn.step import Step
from rlexp.run.checkpoints import pack_state, unpack_state
from rlexp.training.network_checks import check_networks, describe_networks
from tests.algorithms.bench import collect, flat, make_learner, small_config, update
from tests.support import SMALL

ALL = ["ppo", "appo", "impala", "a3c", "sac", "td3", "dqn", "apex"]
WITH_CRITIC = ALL[:6]
CPU = torch.device("cpu")


def named(learner):
    own = [each for name, each in learner.networks.items() if not name.startswith("target")]
    return {name: x.clone() for network in own for name, x in network.named.items()}


def one_move(name, **changes):
    """The first weights, and how one step of each optimiser on a fixed gradient moves them."""
    learner = make_learner(small_config(name, max_grad_norm=None, **changes))
    before = named(learner)
    for step in learner.steps.values():
        step.apply(torch.cat([torch.full_like(step._parameters.flat, 1e-4), torch.ones(1)]), learner.config.lr)
    return before, {key: x - before[key] for key, x in named(learner).items()}


@pytest.mark.parametrize(
    ("name", "cls", "kwargs"),
    [
        ("adam", torch.optim.Adam, {}),
        ("adamw", torch.optim.AdamW, {}),
        ("adam", torch.optim.Adam, {"betas": [0.5, 0.9]}),
        ("rmsprop", torch.optim.RMSprop, {"alpha": 0.9}),
        ("torch.optim.RAdam", torch.optim.RAdam, {}),
    ],
)
def test_each_optimiser_moves_as_torchs_own(name, cls, kwargs):
    first = {"actor.w": torch.linspace(-1, 1, 4), "critic.w": torch.linspace(1, 2, 3), "actor.log_std": torch.ones(2)}
    in_role({"": first["critic.w"]}, "critic")
    ours, theirs = FlatParameters(first, CPU), [x.clone().requires_grad_() for x in first.values()]
    settings = OptimizerSettings(name, kwargs, weight_decay=0.3, epsilon=0.05, critic_share=4)
    step = Step(lambda batch, params: (sum((x**4).sum() for x in params.values())[None], {}), ours, optimizer=settings)
    groups = [{"params": theirs[:1]}, {"params": theirs[1:2], "lr": 0.04}, {"params": theirs[2:], "weight_decay": 0}]
    reference = cls(groups, lr=0.01, weight_decay=0.3, eps=0.05, **kwargs)
    for _ in range(8):
        step({"weight": torch.ones(1)}, 0.01)
        reference.zero_grad()
        sum((x**4).sum() for x in theirs).backward()
        reference.step()
    torch.testing.assert_close(ours.flat, torch.cat(theirs).detach())


@pytest.mark.parametrize("name", ALL)
def test_the_optimisers_settings_reach_every_algorithm(name):
    before, plain = one_move(name, lr=0.1, optimizer="sgd")
    _, decayed = one_move(name, lr=0.1, optimizer="sgd", weight_decay=0.5)
    _, damped = one_move(name, lr=0.1, adam_epsilon=3e-4)
    for key, x in before.items():
        decay = 0 if key in ("actor.log_std", "log_temperature") else 0.05 * x
        torch.testing.assert_close(plain[key], torch.full_like(x, -1e-5), atol=2e-7, rtol=0)
        torch.testing.assert_close(decayed[key], plain[key] - decay)
        torch.testing.assert_close(damped[key], torch.full_like(x, -0.025))


@pytest.mark.parametrize("name", WITH_CRITIC)
def test_the_critics_settings_leave_the_actor_alone(name):
    before, plain = one_move(name, lr=0.01)
    for key, moved in one_move(name, lr=0.01, critic_lr=0.03)[1].items():
        torch.testing.assert_close(moved, plain[key] * (3 if key.startswith("critic") else 1))
    wide, _ = one_move(name, critic_hidden=[5, 7])
    assert all(torch.equal(wide[key], x) for key, x in before.items() if not key.startswith("critic"))
    assert {len(x) for key, x in wide.items() if key.startswith("critic") and key.endswith("bias")} == {5, 7, 1}


@pytest.mark.parametrize("name", ALL)
def test_the_schedule_ends_at_lr_end(name):
    learner = make_learner(config := small_config(name, lr=0.01, lr_end=0.002, lr_schedule="linear"))
    rates = [update(learner, [collect(config, learner)], progress)["lr"] for progress in (0, 0.25, 1)]
    assert rates == pytest.approx([0.01, 0.008, 0.002])


@pytest.mark.parametrize("name", ALL)
def test_layer_norm_adds_its_parameters_to_every_network(name):
    plain, normed = (one_move(name, layer_norm=each)[0] for each in (False, True))
    assert all(torch.equal(normed[key], x) for key, x in plain.items())
    networks = {key.partition(".")[0] for key in plain if key.endswith("0.weight")}
    assert normed.keys() - plain.keys() == {f"{each}.0.norm_{end}" for each in networks for end in ("weight", "bias")}


def test_layer_norm_is_torchs():
    network, x = MLP("n", 3, [5], 2, "relu", layer_norm=True), torch.randn(4, 3)
    params = {key: torch.randn_like(value) for key, value in network.uniform(torch.Generator()).items()}
    hidden = torch.nn.functional.layer_norm(x @ params["n.0.weight"] + params["n.0.bias"], [5])
    expected = (hidden * params["n.0.norm_weight"] + params["n.0.norm_bias"]).relu() @ params["n.1.weight"]
    torch.testing.assert_close(network(params, x), expected + params["n.1.bias"])


@pytest.mark.parametrize("optimizer", ["adamw", "rmsprop", "torch.optim.NAdam"])
@pytest.mark.parametrize("name", ["ppo", "a3c", "td3"])
def test_a_restored_learner_takes_the_same_steps(name, optimizer):
    knobs = {"weight_decay": 0.1, "adam_epsilon": 1e-3, "critic_lr": 0.01, "critic_hidden": [4], "layer_norm": True}
    config = small_config(name, optimizer=optimizer, **knobs)
    first, second = make_learner(config), make_learner(config, seed=1)
    update(first, [collect(config, first)])
    second.load_state_dict(unpack_state(*pack_state(first.state_dict()).values()))
    for learner in (first, second):
        for step in learner.steps.values():
            step.apply(torch.linspace(1, 2, len(step._parameters.flat) + 1), 0.01)
    assert torch.equal(flat(first), flat(second))


def test_a_run_with_every_knob_resumes_and_loads(train):
    knobs = {"optimizer": "rmsprop", "weight_decay": 0.1, "adam_epsilon": 1e-3, "critic_lr": 0.01, "lr_end": 1e-4}
    knobs |= {"critic_hidden": [4], "layer_norm": True, "lr_schedule": "cosine", "exploration_noise": "ou"}
    sac = ["algorithm=sac", "env=pendulum", "algorithm.hidden=[8]", "algorithm.warmup_frames=0", "eval.episodes=1"]
    sac += ["algorithm.updates_per_frame=0.05", *(f"algorithm.{key}={value}" for key, value in knobs.items())]
    train(*sac, "stop.frames=128")
    run = train(*sac, "stop.frames=256", "schedule_frames=128")
    assert "Resuming at 128" in run.events
    assert "Network: actor 3-8-2, critic1 4-4-1, critic2 4-4-1 (relu, layer norm); 133 parameters." in run.events
    assert run.metrics[-2]["lr"] == pytest.approx(1e-4)
    assert rlexp.load_policy(run.path).act([1, 0, 0]).shape == (1,)


@pytest.mark.parametrize(("kind", "slope"), [("pink", -1), ("ou", None)])
def test_correlated_noise_is_standard_normal_with_its_spectrum(kind, slope):
    noise, rng = CorrelatedNoise(kind, 50), np.random.default_rng(0)
    x = np.array([noise.draw(range(4), rng) for _ in range(2048)]).reshape(2048, -1)
    assert [x[0].std(), x.std()] == pytest.approx([1, 1], abs=0.1)
    if slope:
        power = (abs(np.fft.rfft(x, axis=0)) ** 2).mean(1)[2:200]
        assert np.polyfit(np.log(np.arange(2, 200)), np.log(power), 1)[0] == pytest.approx(slope, abs=0.1)
    else:
        assert np.mean(x[1:] * x[:-1]) == pytest.approx(0.85, abs=0.02)


@pytest.mark.parametrize("warming_up", [False, True])
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_noise_is_correlated_within_an_episode_only_and_keeps_its_spread(name, warming_up):
    def actions(kind):
        learner = make_learner(config := small_config(name, exploration_noise=kind))
        policy = config.algorithm.make_policy(learner.spaces, CPU)
        policy.load(learner.weights())
        runner, exploration = PolicyRunner(policy), Exploration(np.random.default_rng(0), warming_up)
        steps = []
        for t in range(3):
            runner.reset(range(4000) if t == 2 else [])
            steps.append(runner.act(learner.spaces.blank_inputs(4000), exploration, range(4000))["action"][:, 0])
        return np.array(steps)

    white, ou = actions("white"), actions("ou")
    assert ou.std() == pytest.approx(white.std(), rel=0.05)
    assert abs(np.corrcoef(white)[0, 1]) < 0.05
    assert np.corrcoef(ou)[0, 1] > 0.8
    assert abs(np.corrcoef(ou)[1, 2]) < 0.05


def test_a_collector_draws_new_noise_for_each_episode():
    config = small_config("td3", exploration_noise="ou", exploration_std=0.3)
    config.env.num_envs = 1000
    learner = make_learner(config)
    learner.networks["actor"].flat.zero_()
    actions = collect(config, learner).columns["action"][..., 0]
    assert actions.std() == pytest.approx(0.3, abs=0.02)
    assert np.corrcoef(actions)[9, 10] > 0.8 > 0.1 > abs(np.corrcoef(actions)[10, 11])


@pytest.mark.parametrize("change", [{"layer_norm": True}, {"critic_hidden": [5]}, {"critic_lr": 0.1}])
def test_a_setting_that_the_networks_ignore_is_refused(change):
    learner = make_learner(small_config("dqn", dueling=False))
    with pytest.raises(rlexp.ConfigError, match=f"makes no use of algorithm.{next(iter(change))}"):
        check_networks(ALGORITHMS["ppo"](**change), learner)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["algorithm.optimizer=Adam"], "Did you mean adam"),
        (["algorithm.optimizer=torch.optim.LBFGS"], "no closure"),
        (["algorithm.optimizer=torch.nn.Linear"], "subclass of torch.optim.Optimizer"),
        (["algorithm.optimizer=sgd", "algorithm.adam_epsilon=0.1"], "eps"),
        (["algorithm.optimizer_kwargs.lr=0.1"], "Say algorithm.lr"),
    ],
)
def test_a_bad_optimiser_is_refused_before_the_run(run, overrides, message):
    with pytest.raises(rlexp.ConfigError, match=message):
        rlexp.train([*SMALL, *overrides, run.arg])
    assert not run.path.exists()


@pytest.mark.parametrize(
    ("space", "first_layer"),
    [
        (gym.Box(0, 1, (10, 10, 4), bool), (16, 4, 3, 3)),
        (gym.Box(0, 255, (7, 7, 3), np.uint8), (16, 3, 2, 2)),
        (gym.Box(0, 1, (3, 3)), (16, 1, 2, 2)),
        (gym.Box(0, 1, (3, 64, 48)), (32, 3, 8, 8)),
        (gym.MultiBinary([6, 7, 2]), (16, 2, 2, 2)),
        (gym.MultiDiscrete(np.full((6, 7), 3)), (16, 3, 2, 2)),
    ],
)
def test_cnn_fits_any_grid(space, first_layer):
    encoder = make_encoder("e", spaces := Spaces(space, gym.Discrete(2)), "cnn", {})
    params = encoder.initial(torch.Generator())
    assert params["e.0.0.weight"].shape == first_layer
    assert encoder(params, torch.tensor(spaces.encode(space.sample())[None])).shape == (1, encoder.size)


def test_a_cube_has_its_channels_last():
    spaces = Spaces(gym.Box(0, 1, (10, 10, 10), bool), gym.Discrete(2))
    assert spaces.layout.parts[0].as_grid() == ((10, 10, 10), (2, 0, 1))


def test_the_networks_line():
    assert describe_networks(make_learner(small_config("dqn"))) == (
        "Network: advantage 4-8-2, value 4-8-1 (relu); 107 parameters."
    )


def test_minatar_is_found_by_its_id_and_told_of_the_convolution(train):
    brief = ["env.id=minatar:MinAtar/Breakout-v1", *SMALL[1:], "stop.frames=256", "eval.max_steps=50"]
    assert "a grid of 10x10x4 bool, which is flattened" in train(*brief).events
    events = train(*brief, "algorithm.encoder=cnn", into="cnn").events
    assert "encoder [conv 4-16 (3x3), linear 1024-128], actor 128-64-64-3" in events
    assert "flattened" not in events
    with pytest.raises(rlexp.ConfigError, match="Did you mean minatar:MinAtar/Breakout-v1"):
        rlexp.train(["env.id=minatar:MinAtar/Brekout-v1"])
