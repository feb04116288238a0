# @package _global_
defaults:
  - override /algorithm: dqn

algorithm:
  hidden: []
  encoder: cnn
  lr: 1e-3
  lr_schedule: linear
  updates_per_frame: 0.03
  replay_capacity: 100_000
  epsilon_end: 0.02
env:
  id: minatar:MinAtar/Breakout-v1
  num_envs: 16
  max_episode_steps: 10_000
stop:
  frames: 1_000_000
eval:
  every_frames: 250_000
  episodes: 50
