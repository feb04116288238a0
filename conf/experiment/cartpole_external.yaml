# @package _global_
defaults:
  - override /algorithm: ppo
  - override /env: external
  - override /topology: external

algorithm:
  lr: 1e-3
  lr_schedule: linear
  gamma: 0.99
  rollout_length: 128
  epochs: 5
  minibatch_size: 128
  normalize_advantages: false  # once every episode lasts 500 steps they are noise, and scaling them up shakes the policy
env:
  id: CartPole-v1
  num_envs: 4
stop:
  frames: 100_000
eval:
  episodes: 20
