# @package _global_
defaults:
  - override /algorithm: ppo

algorithm:
  hidden: []
  lr: 2e-3
  lr_schedule: linear
  gamma: 0.95
  rollout_length: 32
  epochs: 4
  entropy_weight: 0.01
env:
  id: rlexp.envs.catch:Catch
  wrappers:
    - {id: gymnasium.wrappers.FrameStackObservation, kwargs: {stack_size: 2}}
  num_envs: 16
stop:
  frames: 150_000
eval:
  episodes: 100
