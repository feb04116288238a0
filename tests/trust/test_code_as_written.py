"""A user's learner or callback, through resume, `init_from` and masks. tests/tracing has the losses."""

import random
import threading
from collections import Counter, defaultdict, deque

import numpy as np
import pytest
import torch

import rlexp
from rlexp.extend import DQN, PPO, DQNLearner, PPOLearner
from tests.support import SMALL, plain


class Mean:
    def __init__(self):
        self.total = np.zeros(2)


class Keeper(PPOLearner):
    beta = 1.0

    def __init__(self, config, context):
        super().__init__(config, context)
        self.from_config, self.visits, self.recent = config.clip, Counter(), deque(maxlen=2)
        self.mean, self.chance, self.layer = Mean(), random.Random(0), torch.nn.Linear(1, 1)
        self.prior, self.lists, self.lock = torch.rand(1), defaultdict(list), threading.Lock()

    def learn(self, steps, lr, progress):
        self.beta *= 2
        self.config.entropy_weight += 1
        self.visits[0, "a"] += 1
        self.recent.append(np.float32(self.beta))
        self.mean.total += 1
        self.layer.bias.add_(1)
        self.lists["all"].append(torch.ones(1))
        counts = {"visits": self.visits[0, "a"], "total": self.mean.total[0], "listed": len(self.lists["all"])}
        others = {"beta": self.beta, "recent": float(sum(self.recent)), "chance": self.chance.random()}
        made = {"prior": float(self.prior), "bias": float(self.layer.bias), "from_config": self.from_config}
        own = {"weight": self.config.entropy_weight, "lr": -1, "frames": -2}
        return super().learn(steps, lr, progress) | counts | others | made | own


class Tally:
    def __init__(self):
        self.updates = 0

    def on_update(self, frames, metrics):
        self.updates += 1
        return {"updates": self.updates}


@pytest.fixture
def resumed(train, algorithm):
    overrides = [algorithm(PPO, Keeper), *SMALL, "algorithm.rollout_length=64", f"callbacks=[{__name__}.Tally]"]
    train(*overrides, "stop.frames=1024")
    return train(*overrides, "stop.frames=2048")


def test_what_a_learner_and_a_callback_keep_survives_a_resume(resumed):
    for key in ("visits", "total", "listed", "weight", "custom/updates"):
        assert resumed.column(key) == [1, 2, 3, 4], key
    assert (resumed.column("beta"), resumed.column("recent")) == ([2, 4, 8, 16], [2, 6, 12, 24])
    chance = random.Random(0)
    assert resumed.column("chance") == [chance.random() for _ in range(4)]
    assert len(set(resumed.column("prior"))) == 1 and np.diff(resumed.column("bias")) == pytest.approx([1, 1, 1])
    assert [line.split("`")[1] for line in resumed.warnings if "cannot hold" in line] == ["lock", "lock"]


def test_a_value_that_only_follows_a_setting_takes_its_new_value(resumed):
    from rlexp.cli.main import main

    assert main(["resume", str(resumed.path), "stop.frames=2560", "algorithm.clip=0.3"]) == 0
    assert (resumed.column("from_config")[-2:], resumed.column("beta")[-1]) == ([0.2, 0.3], 32)


def test_a_users_metrics_and_rlexps_do_not_collide(resumed):
    assert (set(resumed.column("lr")), set(resumed.column("algorithm/frames"))) == ({-1}, {-2})
    resumed.assert_one_curve()


def test_init_from_tells_networks_with_the_same_names_apart(train, algorithm):
    class Distilling(PPOLearner):
        def __init__(self, config, context):
            super().__init__(config, context)
            mlp = config.make_mlp("rnd", 4, 8)
            self.pair = [self.add_network(name, mlp.uniform(self.generator)) for name in ("predictor", "target")]

        def learn(self, steps, lr, progress):
            return super().learn(steps, lr, progress) | {"gap": float((self.pair[0].flat - self.pair[1].flat).norm())}

    overrides = [algorithm(PPO, Distilling), *SMALL, "stop.frames=512"]
    first = train(*overrides)
    assert (
        train(*overrides, f"init_from={first.path}", "seed=1", into="next").column("gap") == first.column("gap") != [0]
    )


def test_a_loss_that_ignores_its_masks_is_refused(train, algorithm):
    class Textbook(DQNLearner):
        def loss(self, batch, params, target_params):
            net = self.network
            q = net(params, net.trunk(params, batch["observation"], batch)).gather(1, batch["action"][:, None])[:, 0]
            following = net(target_params, net.trunk.following(target_params, batch)).amax(1)
            return (q - batch["reward"] - batch["discount"] * following).square(), {}

    settings = [*plain("Trap"), "algorithm.n_step=1", "algorithm.hidden=[16]", "algorithm.warmup_frames=256"]
    settings += ["algorithm.lr=3e-3", "stop.frames=4000"]
    assert train("algorithm=dqn", *settings).result["eval_return"] == pytest.approx(-0.7)
    refused = train(algorithm(DQN, Textbook), *settings, into="textbook", status="failed")
    assert "uses batch['next_action_mask']" in refused.result["error"] and not refused.checkpoints


def test_settings_that_would_do_nothing_are_refused(train):
    with pytest.raises(rlexp.ConfigError, match="lr_end=1e-05 would do nothing"):
        train(*SMALL, "algorithm.lr_end=1e-5")
    evolve = ["ensemble.evolve.every_frames=512", "ensemble.evolve.params={algorithm.initial_log_std:[-1,0]}"]
    with pytest.raises(rlexp.ConfigError, match="acts only at a run's start"):
        rlexp.train_ensemble(["env=pendulum", *evolve], members=2)
