# @package _global_
# python -m rlexp -m --config-dir examples/search +experiment=pendulum_search
defaults:
  - pendulum
  - override /topology: inline
  - override /hydra/sweeper: optuna
  - _self_

hydra:
  sweeper:
    n_trials: 12
    n_jobs: 2
    sampler:
      seed: 0
      n_startup_trials: 6
    params:
      algorithm.lr: tag(log, interval(1e-4, 1e-2))
      algorithm.gamma: choice(0.9, 0.95, 0.99)
stop:
  frames: 80_000
