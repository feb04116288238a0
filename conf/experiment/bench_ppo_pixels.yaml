# @package _global_
# A fixed workload of docs/performance.md: 8 games of Pong x 128 steps, and 4 epochs of minibatch 256.
defaults:
  - override /algorithm: ppo
  - override /env: atari
  - override /topology: inline

algorithm:
  hidden: []
  rollout_length: 128
  epochs: 4
  minibatch_size: 256
env:
  id: ALE/Pong-v5
  num_envs: 8
topology:
  collectors: 1
launcher:
  learner:
    cpus_per_task: 2
stop:
  frames: 6144
eval:
  every_frames: null
  episodes: 1
  max_steps: 100
