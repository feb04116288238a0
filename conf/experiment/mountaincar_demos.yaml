# @package _global_
# SAC with white noise never finds the flag by itself. Its dataset, from a run of mountaincar_sac:
# rlexp record MOUNTAINCAR_RUN --episodes 10 --out demos/mountaincar
defaults:
  - override /algorithm: sac
  - override /env: gym
  - override /topology: inline

demos: ./demos/mountaincar
algorithm:
  hidden: [64, 64]
  lr: 1e-3
  batch_size: 128
  warmup_frames: 1000
  rollout_length: 32
  n_step: 5
  normalize_observations: true
  initial_temperature: 0.1
  exploration_noise: white
env:
  id: MountainCarContinuous-v0
  num_envs: 1
topology:
  collectors: 1
stop:
  frames: 20_000
eval:
  every_frames: 5000
