# @package _global_
defaults:
  - override /algorithm: dqn

algorithm:
  hidden: []
  lr: 1e-3
  lr_schedule: linear
  gamma: 0.95
  updates_per_frame: 0.125
  target_interval: 100
  warmup_frames: 1000
  epsilon_fraction: 0.3
  replay_capacity: 20_000
env:
  id: rlexp.envs.catch:Catch
  wrappers:
    - {id: gymnasium.wrappers.FrameStackObservation, kwargs: {stack_size: 2}}
stop:
  frames: 45_000
eval:
  every_frames: 10_000
  episodes: 100
