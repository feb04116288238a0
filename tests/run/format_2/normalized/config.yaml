algorithm:
  name: ppo
  lr: 0.003
  lr_schedule: constant
  lr_end: 0.0
  optimizer: adam
  optimizer_kwargs: {}
  weight_decay: 0.0
  adam_epsilon: null
  gamma: 0.99
  hidden:
  - 8
  activation: relu
  layer_norm: false
  rollout_length: 16
  max_grad_norm: 0.5
  normalize_observations: true
  encoder: null
  encoder_kwargs: {}
  memory: none
  memory_size: 64
  sequence_length: 32
  critic_lr: null
  critic_hidden: null
  critic_only: []
  critic_warmup_frames: 20000
  gae_lambda: 0.95
  value_weight: 0.5
  entropy_weight: 0.0
  initial_log_std: 0.0
  normalize_rewards: true
  epochs: 2
  minibatch_size: 32
  clip: 0.2
  clip_schedule: constant
  target_kl: null
  normalize_advantages: true
env:
  name: gym
  id: stored_envs.Rover
  kwargs:
    reach: 2
  wrappers: []
  num_envs: 4
  max_episode_steps: null
  log_info: []
  action_scale: null
  old_api: false
  index_kwarg: null
  only_on_collectors: false
  action_mask: null
  schedule: {}
topology:
  name: inline
  collectors: 2
  learners: 1
  min_collectors: 1
  max_lag: null
  lease_s: 3.0
  stall_s: null
  patience_s: 1800.0
transport:
  name: rpc
  interface: null
  port: null
  timeout_s: 15.0
launcher:
  name: local
  learner:
    cpus_per_task: 1
    partition: null
    gpus_per_node: null
    mem_gb: null
    timeout_min: null
    account: null
    qos: null
    constraint: null
    setup: []
    additional_parameters: {}
    tasks_per_node: 1
  collector:
    cpus_per_task: 1
    partition: null
    gpus_per_node: null
    mem_gb: null
    timeout_min: null
    account: null
    qos: null
    constraint: null
    setup: []
    additional_parameters: {}
  max_parallel: null
  max_restarts: 3
  wait: true
  dry_run: false
logger:
  name: none
  mode: auto
  project: rlexp
  entity: null
  group: null
  tags: []
  timeout_s: 30.0
stop:
  frames: 256
  episodes: null
  seconds: null
  eval_return: null
  updates: null
eval:
  every_frames: 128
  episodes: 2
  max_steps: 100000
  background: false
  wrappers: null
  env_kwargs: null
  deterministic: true
  video: false
checkpoint:
  every_frames: null
  every_seconds: 300.0
  keep: 1
ensemble:
  members: null
  links: []
  subfolder: null
  evolve:
    every_frames: null
    params: {}
    share: 0.25
    step: 0.1
seed: 0
name: ppo-stored_envs.Rover
run_dir: /runs/normalized
device: auto
collector_device: cpu
compile: auto
init_from: null
imports: []
callbacks: []
schedule_frames: 256
vars: {}
agents:
  policies: by_name
  identify: false
  central_critic: false
  fixed: {}
  self_play: false
  latest_share: 0.5
  pool_size: 10
  pool_every_frames: 20000
demos: null
demo_share: 0.5
