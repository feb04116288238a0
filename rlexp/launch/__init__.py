"""Launching runs: checking them, and then submitting, watching and restarting their jobs."""
