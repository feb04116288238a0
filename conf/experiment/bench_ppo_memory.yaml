# @package _global_
# A fixed workload of docs/performance.md: bench_ppo_pendulum's, on CartPole with an LSTM over whole rollouts.
defaults:
  - override /topology: async

algorithm:
  hidden: [64, 64]
  activation: tanh
  rollout_length: 128
  epochs: 4
  minibatch_size: 256
  memory: lstm
  memory_size: 64
  sequence_length: 128
env:
  num_envs: 8
  id: CartPole-v1
topology:
  collectors: 2
stop:
  frames: 100_000
eval:
  every_frames: null
