# @package _global_
# Its dataset: rlexp record PENDULUM_RUN --episodes 250 --random 0.8 --out demos/pendulum
defaults:
  - override /algorithm: iql
  - override /env: pendulum
  - override /topology: offline

demos: ./demos/pendulum
algorithm:
  hidden: [64, 64]
  lr: 1e-3
  lr_schedule: cosine
  gamma: 0.97
  tau: 0.01
stop:
  updates: 30_000
eval:
  every_frames: 3000
  episodes: 50
