# @package _global_
# A fixed workload of docs/performance.md: bench_ppo_pendulum's, on Taxi with its masks.
defaults:
  - override /topology: async

algorithm:
  hidden: [64, 64]
  activation: tanh
  rollout_length: 128
  epochs: 4
  minibatch_size: 256
  normalize_observations: false
env:
  num_envs: 8
  id: Taxi-v4
  action_mask: true
topology:
  collectors: 2
compile: true
stop:
  frames: 200_000
eval:
  every_frames: null
