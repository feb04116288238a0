"""Collecting experience: the collector, and both ends of the protocol between it and the learner."""
