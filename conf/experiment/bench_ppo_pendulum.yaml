# @package _global_
# A fixed workload of docs/performance.md: 16 envs x 128 steps, and 4 epochs of minibatch 256.
defaults:
  - override /algorithm: ppo
  - override /env: pendulum
  - override /topology: inline

algorithm:
  hidden: [64, 64]
  activation: tanh
  rollout_length: 128
  epochs: 4
  minibatch_size: 256
env:
  num_envs: 16
topology:
  collectors: 1
compile: true
stop:
  frames: 1_000_000
eval:
  every_frames: null
