# @package _global_
# From the project's folder: rlexp --config-dir conf +experiment=moth
defaults:
  - override /algorithm: awr

imports: [awr]
callbacks: [lantern.Arrivals]
algorithm:
  encoder: lantern.SetEncoder
  encoder_kwargs:
    width: 32
  lr: 3e-3
  gamma: 0.9
  temperature: 0.5
  rollout_length: 32
env:
  id: lantern.Moth
  kwargs:
    lanterns: 2
  max_episode_steps: 40
  log_info: [distance]
stop:
  frames: 30_000
eval:
  every_frames: 5000
  episodes: 50
