"""Seeded faults in real runs, and the checks that each run must pass afterwards: `make chaos`."""
