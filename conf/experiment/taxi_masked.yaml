# @package _global_
# Taxi gives its mask in `info`. Add env.action_mask=false to compare.
algorithm:
  lr: 3e-3
  lr_schedule: linear
  gamma: 0.95
  rollout_length: 64
  epochs: 6
  entropy_weight: 0.02
  normalize_observations: false
env:
  id: Taxi-v4
  action_mask: true
stop:
  frames: 200_000
eval:
  every_frames: 25_000
  episodes: 50
