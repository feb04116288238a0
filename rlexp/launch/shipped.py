"""The import path that runs of `train_ensemble(env_fn=...)` store as their `env.id`."""

from rlexp.launch.ensemble.env_fn import env_fn as env_fn
