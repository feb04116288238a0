"""`rlexp tune`: a search for settings, by asynchronous successive halving."""
