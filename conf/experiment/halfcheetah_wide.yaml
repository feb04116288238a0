# @package _global_
# `halfcheetah` with wider layers and more epochs, for a higher return in more time.
defaults:
  - override /algorithm: ppo

algorithm:
  hidden: [256, 256]
  activation: relu
  lr: 1.5e-4
  lr_schedule: linear
  gamma: 0.98
  gae_lambda: 0.92
  rollout_length: 128
  epochs: 15
  initial_log_std: -1.5
env:
  id: HalfCheetah-v5
  num_envs: 8
stop:
  frames: 1_000_000
eval:
  every_frames: 200_000
