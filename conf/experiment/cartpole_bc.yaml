# @package _global_
# Its dataset: rlexp record CARTPOLE_RUN --episodes 20 --out demos/cartpole
defaults:
  - override /algorithm: bc
  - override /env: cartpole
  - override /topology: offline

demos: ./demos/cartpole
stop:
  updates: 5000
eval:
  every_frames: 500
  episodes: 20
