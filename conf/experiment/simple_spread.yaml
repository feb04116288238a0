# @package _global_
defaults:
  - override /env: pettingzoo

# Three agents cover three landmarks, under one policy with a central critic: MAPPO.
algorithm:
  lr: 2e-3
  lr_schedule: linear
  hidden: [128, 128]
  activation: relu
  gamma: 0.9
  gae_lambda: 0.8
  rollout_length: 50
  minibatch_size: 600
  epochs: 5
  entropy_weight: 0.02
env:
  id: mpe2.simple_spread_v3
agents:
  central_critic: true
stop:
  frames: 160_000
eval:
  every_frames: 80_000
  episodes: 200
