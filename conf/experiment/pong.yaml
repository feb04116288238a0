# @package _global_
# For a CPU: pictures of 52 by 52 cost the network a quarter of the usual 84 by 84.
defaults:
  - override /algorithm: ppo
  - override /env: atari

algorithm:
  hidden: []
  lr: 5e-4
  lr_schedule: linear
  lr_end: 1e-4
  epochs: 4
  entropy_weight: 0.01
  normalize_rewards: false
env:
  screen_size: 52
  num_envs: 4
stop:
  frames: 1_500_000
eval:
  every_frames: null
  episodes: 8
