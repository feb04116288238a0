"""Signed request and reply between a collector and its learner."""
