# @package _global_
# A fixed workload of docs/performance.md: bench_ppo_pendulum's, on simple_spread with one policy for its three agents.
defaults:
  - override /env: pettingzoo
  - override /topology: async

algorithm:
  hidden: [64, 64]
  activation: tanh
  rollout_length: 128
  epochs: 4
  minibatch_size: 768
env:
  id: mpe2.simple_spread_v3
  num_envs: 8
topology:
  collectors: 2
compile: true
stop:
  frames: 60_000
eval:
  every_frames: null
