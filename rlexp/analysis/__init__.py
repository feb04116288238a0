"""Analysing runs: statistics, reports, videos and exported policies."""
