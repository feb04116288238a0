# @package _global_
# The agent's 7x7 view. Its mission is text, which is left out.
algorithm:
  lr: 1e-3
  lr_schedule: linear
  rollout_length: 64
  epochs: 6
  entropy_weight: 0.01
  encoder: cnn
env:
  id: minigrid:MiniGrid-DoorKey-5x5-v0
stop:
  frames: 99_328
eval:
  episodes: 50
