"""The PPO workloads in TorchRL."""

import gymnasium
import torch
from stopwatch import ENV, SEED, THREADS, Stopwatch
from tensordict.nn import AddStateIndependentNormalScale, TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import DoubleToFloat, GymWrapper, TransformedEnv
from torchrl.modules import MLP, IndependentNormal, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE


def network(outputs: int) -> MLP:
    return MLP(env.observation_spec["observation"].shape[-1], outputs, num_cells=[64, 64])


torch.set_num_threads(THREADS)
torch.manual_seed(SEED)
same_step = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
vector = gymnasium.make_vec(ENV, 16, vectorization_mode="sync", vector_kwargs=same_step)
env = TransformedEnv(GymWrapper(vector), DoubleToFloat())
actions = env.action_spec.shape[-1]
gaussian = torch.nn.Sequential(network(actions), AddStateIndependentNormalScale(actions))
actor = ProbabilisticActor(
    TensorDictModule(gaussian, ["observation"], ["loc", "scale"]),
    in_keys=["loc", "scale"],
    distribution_class=IndependentNormal,
    return_log_prob=True,
)
critic = ValueOperator(network(1))
advantages = GAE(gamma=0.99, lmbda=0.95, value_network=critic)
losses = ClipPPOLoss(actor, critic, entropy_bonus=False, loss_critic_type="l2", normalize_advantage=True)
adam, stopwatch = torch.optim.Adam(losses.parameters(), 3e-4), Stopwatch()
for number, batch in enumerate(Collector(env, actor, frames_per_batch=2048, total_frames=-1), 1):
    with torch.no_grad():
        rows = advantages(batch).reshape(-1)
    for _ in range(4):
        for index in torch.randperm(2048).split(256):
            parts = losses(rows[index])
            adam.zero_grad()
            (parts["loss_objective"] + parts["loss_critic"]).backward()
            torch.nn.utils.clip_grad_norm_(losses.parameters(), 0.5)
            adam.step()
    if stopwatch.is_done(number * 2048):
        break
