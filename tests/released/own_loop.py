"""REINFORCE on CartPole in a loop of your own. It runs as SLURM jobs where there is SLURM, and locally elsewhere."""

import gymnasium as gym
import torch

import rlexp


class Policy(torch.nn.Linear):
    def forward(self, observation):
        return torch.distributions.Categorical(logits=10 * super().forward(observation))


@rlexp.delayed_launcher(num_jobs=2, submitit_main_conf={"timeout_min": 10})
def main():
    policy, envs = Policy(4, 2, bias=False), [lambda: gym.make("CartPole-v1")] * 4
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.05)
    collector = rlexp.DistributedCollector(envs, policy, frames_per_batch=2000, total_frames=80_000)
    for batch in collector:  # [4 envs, 500 steps]
        returns = -batch["next", "terminated"][..., 0].float()  # a fall costs 1
        for t in reversed(range(499)):
            returns[:, t] += 0.97 * returns[:, t + 1] * ~batch["next", "done"][:, t, 0]
        optimizer.zero_grad()
        (policy(batch["observation"]).log_prob(batch["action"]) * (returns.mean() - returns)).mean().backward()
        optimizer.step()
        collector.update_policy_weights_()
    collector.shutdown()
    return int(batch["next", "terminated"].sum())


if __name__ == "__main__":
    print("Falls in the last 2,000 frames:", main())
