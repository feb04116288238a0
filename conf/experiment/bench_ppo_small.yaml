# @package _global_
# A fixed workload of docs/performance.md, as RLtools defines it: 4 envs in all x 1024 steps, and 2 epochs of minibatch 256.
defaults:
  - override /algorithm: ppo
  - override /env: gym
  - override /topology: async

algorithm:
  hidden: [64, 64]
  activation: relu
  rollout_length: 1024
  epochs: 2
  minibatch_size: 256
  gamma: 0.9
  lr: 1e-3
env:
  id: Pendulum-v1
  num_envs: 2
topology:
  collectors: 2
stop:
  frames: 303_104
eval:
  every_frames: null
