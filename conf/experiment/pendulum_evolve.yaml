# @package _global_
# Eight members find a learning rate as they train. ensemble.evolve.share=0 keeps each at its first one.
defaults:
  - override /algorithm: ppo
  - override /env: pendulum
  - override /topology: inline

algorithm:
  activation: relu
  gamma: 0.95
  gae_lambda: 0.9
  rollout_length: 32
  epochs: 6
  entropy_weight: 0.01
env:
  num_envs: 32
ensemble:
  members: 8
  evolve:
    every_frames: 40_000
    params:
      algorithm.lr: [1e-6, 1e-1]
stop:
  frames: 200_000
eval:
  episodes: 50
