"""The training loop, and what it is handed: evaluation, metrics, checkpoints and callbacks."""
