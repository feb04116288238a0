"""rlexp's jobs and collectors under a training loop of the user's own."""
