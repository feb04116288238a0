# @package _global_
# A fixed workload of docs/performance.md: 16 envs in all x 128 steps, and 4 epochs of minibatch 256.
defaults:
  - override /algorithm: ppo
  - override /env: gym
  - override /topology: async

algorithm:
  hidden: [64, 64]
  activation: tanh
  rollout_length: 128
  epochs: 4
  minibatch_size: 256
env:
  id: HalfCheetah-v5
  num_envs: 8
topology:
  collectors: 2
compile: true
stop:
  frames: 250_000
eval:
  every_frames: null
