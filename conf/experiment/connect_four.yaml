# @package _global_
defaults:
  - override /env: pettingzoo

algorithm:
  lr: 1e-3
  lr_schedule: linear
  hidden: [128, 128]
  activation: relu
  gamma: 0.95
  rollout_length: 64
  epochs: 4
  entropy_weight: 0.03
  normalize_observations: false
env:
  id: pettingzoo.classic.connect_four_v3
  num_envs: 16
agents:
  self_play: true
  pool_every_frames: 30_000
stop:
  frames: 600_000
eval:
  every_frames: 200_000
  episodes: 1000
