# @package _global_
defaults:
  - override /algorithm: dqn

algorithm:
  hidden: [64, 64]
  lr: 1e-3
  lr_schedule: linear
  batch_size: 128
  updates_per_frame: 0.125
  target_interval: 100
  warmup_frames: 2000
  replay_capacity: 100_000
  normalize_observations: true
env:
  id: Acrobot-v1
  num_envs: 4
stop:
  frames: 100_000
eval:
  every_frames: 25_000
  episodes: 20
