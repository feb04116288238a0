# @package _global_
defaults:
  - override /algorithm: dqn
  - override /env: cartpole

algorithm:
  lr: 2e-3
  lr_schedule: linear
  hidden: [64, 64]
  normalize_observations: true
  batch_size: 128
  n_step: 5
  rollout_length: 32
  warmup_frames: 1000
  updates_per_frame: 0.08
  target_interval: 50
stop:
  frames: 80_000
eval:
  every_frames: 10_000
  episodes: 50
