# @package _global_
# PPO for an env whose observation is one whole number, such as Taxi. Add env.id=YOUR_ENV.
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
stop:
  frames: 300_000
