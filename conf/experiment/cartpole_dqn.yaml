# @package _global_
defaults:
  - override /algorithm: dqn
  - override /env: cartpole

algorithm:
  lr: 2e-3
  lr_schedule: linear
  hidden: [64, 64]
  normalize_observations: true
  # With fewer updates or a longer horizon, Q-values stay too rough to show that the cart is drifting off the track.
  gamma: 0.98
  batch_size: 64
  n_step: 10
  rollout_length: 32
  warmup_frames: 1000
  updates_per_frame: 0.25
  target_interval: 50
stop:
  frames: 80_000
eval:
  every_frames: 10_000
  episodes: 50
