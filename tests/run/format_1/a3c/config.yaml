algorithm:
  name: a3c
  lr: 0.001
  lr_schedule: constant
  gamma: 0.99
  hidden:
  - 4
  activation: tanh
  rollout_length: 32
  max_grad_norm: 0.5
  normalize_observations: true
  encoder: null
  encoder_kwargs: {}
  gae_lambda: 1.0
  value_weight: 0.5
  entropy_weight: 0.01
  initial_log_std: 0.0
  normalize_rewards: true
env:
  name: cartpole
  id: CartPole-v1
  kwargs: {}
  wrappers: []
  num_envs: 4
  max_episode_steps: null
  log_info: []
topology:
  name: inline
  collectors: 2
  learners: 1
  min_collectors: 1
  max_lag: null
  lease_s: 3.0
  stall_s: 15.0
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
stop:
  frames: 256
  episodes: null
  seconds: null
  eval_return: null
eval:
  every_frames: 20000
  episodes: 1
  max_steps: 100000
checkpoint:
  every_frames: null
  every_seconds: 300.0
  keep: 2
ensemble:
  members: null
  links: []
  subfolder: null
seed: 0
name: a3c-CartPole-v1
run_dir: /runs/a3c
device: auto
collector_device: cpu
compile: auto
init_from: null
imports: []
callbacks: []
schedule_frames: 256
