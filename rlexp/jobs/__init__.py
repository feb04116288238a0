"""What each process of a run does: the learner, and the collector or gateway."""
