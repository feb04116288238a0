"""The training loop, its sources of experience, and the collector."""
