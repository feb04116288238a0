# @package _global_
defaults:
  - override /env: pettingzoo

algorithm:
  lr: 2e-3
  lr_schedule: linear
  hidden: [128, 128]
  activation: relu
  gamma: 0.95
  rollout_length: 64
  epochs: 5
  entropy_weight: 0.1
  normalize_observations: false
env:
  id: pettingzoo.classic.tictactoe_v3
  num_envs: 16
agents:
  self_play: true
  pool_every_frames: 30_000
  pool_size: 20
stop:
  frames: 400_000
eval:
  every_frames: 200_000
  episodes: 2000
