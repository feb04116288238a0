# @package _global_
defaults:
  - override /algorithm: ppo

algorithm:
  hidden: [128, 128]
  activation: relu
  lr: 3e-4
  lr_schedule: linear
  gamma: 0.995 # at 0.99 a fall is too cheap, and about half of the seeds learn to lunge and not to walk
  gae_lambda: 0.95
  rollout_length: 256
  initial_log_std: -0.7
env:
  id: Walker2d-v5
  num_envs: 8
stop:
  frames: 1_000_000
eval:
  every_frames: 200_000
