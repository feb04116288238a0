# @package _global_
algorithm:
  hidden: [64, 64]
  activation: relu
  normalize_observations: false
  lr: 5e-3
  lr_schedule: linear
  rollout_length: 128
  epochs: 4
  minibatch_size: 1024
  entropy_weight: 0.01
env:
  id: minatar:MinAtar/Breakout-v1
  num_envs: 64
  max_episode_steps: 10_000
stop:
  frames: 10_000_000
eval:
  every_frames: 1_000_000
  episodes: 50
