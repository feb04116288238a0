"""The command line, and the only layer that knows Hydra."""
