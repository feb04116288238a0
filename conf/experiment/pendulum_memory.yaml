# @package _global_
# Pendulum with its velocity hidden.
algorithm:
  memory: gru
  memory_size: 32
  sequence_length: 16
  activation: relu
  lr: 1.5e-3
  lr_schedule: linear
  gamma: 0.95
  gae_lambda: 0.9
  rollout_length: 32
  epochs: 6
  minibatch_size: 128
  entropy_weight: 0.01
env:
  id: Pendulum-v1
  wrappers: [{id: rlexp.envs.wrappers.Keep, kwargs: {indices: [0, 1]}}]
  num_envs: 16
stop:
  frames: 149_504
eval:
  episodes: 100
