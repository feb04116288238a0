# @package _global_
defaults:
  - override /algorithm: ppo
  - override /env: cartpole
  - override /topology: decentralized

algorithm:
  lr: 1e-3
  lr_schedule: linear
  gamma: 0.99
  rollout_length: 32
  epochs: 4
  minibatch_size: 512
env:
  num_envs: 32
stop:
  frames: 300_000
eval:
  every_frames: 25_000
  episodes: 50
