# @package _global_
defaults:
  - override /algorithm: ppo
  - override /env: cartpole

algorithm:
  lr: 1e-3
  lr_schedule: linear
  clip_schedule: linear
  gamma: 0.98
  gae_lambda: 0.8
  rollout_length: 32
  epochs: 8
env:
  num_envs: 16
stop:
  frames: 80_000
eval:
  every_frames: 10_000
  episodes: 50
