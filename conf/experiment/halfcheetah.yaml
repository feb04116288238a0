# @package _global_
defaults:
  - override /algorithm: ppo

algorithm:
  hidden: [128, 128]
  activation: relu
  lr: 3e-4
  lr_schedule: linear
  gamma: 0.98
  gae_lambda: 0.92
  rollout_length: 128
  initial_log_std: -1.2
env:
  id: HalfCheetah-v5
  num_envs: 8
stop:
  frames: 1_000_000
eval:
  every_frames: 200_000
