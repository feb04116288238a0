# @package _global_
defaults:
  - override /algorithm: dqn
  - override /env: gym
  - override /topology: inline

algorithm:
  hindsight: 4
  hidden: [128]
  lr: 2e-3
  gamma: 0.9
  batch_size: 128
  warmup_frames: 500
  updates_per_frame: 0.5
  target_interval: 100
  n_step: 1
env:
  id: rlexp.envs.bit_flip:BitFlip
  kwargs:
    bits: 10
  num_envs: 4
topology:
  collectors: 1
stop:
  frames: 8000
eval:
  every_frames: 1000
  episodes: 100
