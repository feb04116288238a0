# @package _global_
defaults:
  - override /algorithm: ppo

algorithm:
  lr: 1e-3
  lr_schedule: linear
  gae_lambda: 0.94
  epochs: 4
env:
  id: Acrobot-v1
stop:
  frames: 200_000
eval:
  every_frames: 50_000
  episodes: 20
