# @package _global_
# Pendulum with its velocity hidden.
algorithm:
  memory: lstm
  memory_size: 32
  sequence_length: 16
  activation: relu
  critic_hidden: [128, 128]
  lr: 1e-3
  critic_lr: 3e-3
  lr_schedule: linear
  gamma: 0.95
  gae_lambda: 0.85
  rollout_length: 16
  epochs: 6
  minibatch_size: 128
  target_kl: 0.02
  max_grad_norm: 2
  entropy_weight: 0.005
env:
  id: Pendulum-v1
  wrappers: [{id: rlexp.envs.wrappers.Keep, kwargs: {indices: [0, 1]}}]
  num_envs: 32
stop:
  frames: 149_504
eval:
  every_frames: 50_000
  episodes: 200
