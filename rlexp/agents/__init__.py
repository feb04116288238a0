"""Several agents. An agent in an env is a stream of steps, and each policy has an ordinary Learner."""
