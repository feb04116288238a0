# @package _global_
defaults:
  - override /env: pettingzoo

# Three hunters and their prey learn against each other. `rlexp match RUN random` measures each side.
algorithm:
  lr: 1e-3
  lr_schedule: linear
  activation: relu
  gamma: 0.9
  rollout_length: 50
  minibatch_size: 400
  epochs: 5
  entropy_weight: 0.02
env:
  id: mpe2.simple_tag_v3
stop:
  frames: 100_000
eval:
  every_frames: 50_000
  episodes: 100
