"""Asynchronous PPO: the clipped objective, on advantages and targets from V-trace."""
