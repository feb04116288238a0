"""Checks before a run starts, then its jobs: submitted, watched and replaced."""
