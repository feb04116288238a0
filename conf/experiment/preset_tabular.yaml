# @package _global_
# PPO for an env whose observation is one whole number, such as Taxi. Add env.id=YOUR_ENV.
algorithm:
  lr: 3e-3
  lr_schedule: linear
  entropy_weight: 0.1  # what is learned in one state says nothing of another, so keep trying every action
  normalize_observations: false
env:
  id: Taxi-v4
stop:
  frames: 300_000
