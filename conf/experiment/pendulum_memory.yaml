# @package _global_
# Pendulum with its velocity hidden.
algorithm:
  memory: gru
  memory_size: 32
  sequence_length: 8
  lr: 3e-3
  lr_schedule: linear
  gamma: 0.95
  gae_lambda: 0.9
  rollout_length: 64
  epochs: 10
env:
  id: Pendulum-v1
  wrappers: [{id: rlexp.envs.wrappers.Keep, kwargs: {indices: [0, 1]}}]
stop:
  frames: 149_504
eval:
  episodes: 100
