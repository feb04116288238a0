# @package _global_
# Gravity starts so weak that the rod can be lifted without swinging.
defaults:
  - override /algorithm: ppo
  - override /env: gym

algorithm:
  activation: relu
  lr: 1.5e-3
  lr_schedule: linear
  gamma: 0.95
  gae_lambda: 0.9
  rollout_length: 32
  epochs: 6
  entropy_weight: 0.01
env:
  id: Pendulum-v1
  num_envs: 32
  schedule:
    g: [[0, 2.0], [80_000, 10.0]]
stop:
  frames: 160_000
eval:
  episodes: 50
