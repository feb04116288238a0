# @package _global_
# A fixed workload of docs/performance.md: one env, and one update of batch 256 for each frame.
defaults:
  - override /algorithm: sac
  - override /env: gym
  - override /topology: inline

algorithm:
  hidden: [256, 256]
  activation: relu
  batch_size: 256
  updates_per_frame: 1
  warmup_frames: 256
  lr: 3e-4
  normalize_observations: false
  n_step: 1
  initial_temperature: 1
  exploration_noise: white
env:
  id: Pendulum-v1
  num_envs: 1
topology:
  collectors: 1
launcher:
  learner:
    cpus_per_task: 2
compile: true
stop:
  frames: 3000
eval:
  every_frames: null
