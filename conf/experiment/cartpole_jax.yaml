# @package _global_
defaults:
  - override /algorithm: ppo
  - override /env: jax

algorithm:
  lr: 1e-3
  lr_schedule: linear
  clip_schedule: linear
  gamma: 0.99
  rollout_length: 32
  epochs: 5
  normalize_advantages: false  # once every episode lasts 500 steps they are noise, and scaling them up shakes the policy
env:
  id: CartPole-v1
  num_envs: 16
stop:
  frames: 99_000
eval:
  every_frames: 10_000
  episodes: 50
