"""Asynchronous advantage actor-critic (Mnih et al., 2016)."""
