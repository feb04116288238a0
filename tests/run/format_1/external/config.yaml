algorithm:
  name: ppo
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
  gae_lambda: 0.95
  value_weight: 0.5
  entropy_weight: 0.0
  initial_log_std: 0.0
  normalize_rewards: true
  epochs: 5
  minibatch_size: 128
  clip: 0.2
  clip_schedule: constant
  target_kl: null
  normalize_advantages: true
env:
  name: external
  id: CartPole-v1
  kwargs: {}
  wrappers: []
  num_envs: 4
  max_episode_steps: null
  log_info: []
  observation_space: {}
  action_space: {}
topology:
  name: external
  collectors: 1
  learners: 1
  min_collectors: 1
  max_lag: null
  lease_s: 3.0
  stall_s: 15.0
  patience_s: 1800.0
  host: null
  port: null
  episode_timeout_s: 600.0
  max_open_episodes: 10000
  max_queued_frames: null
  max_request_mb: 16.0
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
  episodes: 20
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
name: cartpole_external
run_dir: /runs/external
device: auto
collector_device: cpu
compile: auto
init_from: null
imports: []
callbacks: []
schedule_frames: 256
