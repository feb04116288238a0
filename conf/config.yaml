# Defaults live in the dataclasses. This file only says which option of each group is the usual one.
defaults:
  - rlexp_schema
  - algorithm: ppo
  - env: gym
  - topology: sync
  - transport: rpc
  - launcher: local
  - logger: wandb
  - _self_
  - experiment: null
  - override hydra/launcher: rlexp
