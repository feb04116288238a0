"""The run directory: checkpoints, metrics, the result, and wandb's mirror of them."""
