# @package _global_
# Name the suit of the card that was dealt three steps before. Guessing scores -0.5, and the best is 1.
algorithm:
  memory: gru
  sequence_length: 16
  lr: 3e-3
  lr_schedule: linear
  gamma: 0.5
  rollout_length: 64
  epochs: 4
  entropy_weight: 0.01
env:
  id: popgym:popgym-RepeatPreviousEasy-v0
stop:
  frames: 102_400
eval:
  episodes: 20
