# @package _global_
# For a CPU. Pictures of 52 by 52 cost the network a quarter of the usual 84 by 84.
defaults:
  - override /algorithm: ppo
  - override /env: atari
  - override /topology: inline

algorithm:
  encoder: rlexp.nn.motion.MotionEncoder
  hidden: []
  lr: 5e-4
  lr_schedule: linear
  lr_end: 1e-4
  epochs: 3
  entropy_weight: 0.01
  normalize_rewards: false
env:
  screen_size: 52
  num_envs: 8
topology:
  collectors: 1
stop:
  frames: 1_000_000
eval:
  every_frames: null
  episodes: 8
