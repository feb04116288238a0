# @package _global_
# The usual settings for Atari, at a hundredth of the usual length: enough to measure speed, and too short to learn.
defaults:
  - override /algorithm: ppo
  - override /env: atari

algorithm:
  hidden: []
  lr: 2.5e-4
  lr_schedule: linear
  clip: 0.1
  epochs: 4
  entropy_weight: 0.01
  normalize_rewards: false
env:
  num_envs: 4
stop:
  frames: 100_000
eval:
  every_frames: null
  episodes: 4
