# @package _global_
defaults:
  - override /algorithm: dqn

algorithm:
  hidden: [128, 128]
  lr: 1e-3
  lr_schedule: linear
  n_step: 5
  epsilon_end: 0.0  # random actions would shake the arm out of states in which the best action alone is stuck
  epsilon_fraction: 0.3
  updates_per_frame: 0.2
  warmup_frames: 1000
  replay_capacity: 100_000
env:
  id: Acrobot-v1
  num_envs: 4
stop:
  frames: 100_000
eval:
  every_frames: 25_000
  episodes: 20
