# @package _global_
defaults:
  - override /algorithm: ppo

algorithm:
  hidden: []
  lr: 4e-3  # with less, it plays a few starts as it does their neighbours, and drops the ball
  lr_schedule: linear
  gamma: 0.95
  gae_lambda: 0.3  # the critic tells a good move from a bad one far better than the final reward does
  rollout_length: 32
  epochs: 4
  entropy_weight: 0.04  # with less, the policy stops exploring before it can catch from every start
env:
  id: rlexp.envs.catch:Catch
  wrappers:
    - {id: gymnasium.wrappers.FrameStackObservation, kwargs: {stack_size: 2}}
  num_envs: 16
stop:
  frames: 150_000
eval:
  episodes: 100
