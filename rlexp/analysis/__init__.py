"""From runs to answers: statistics, reports, videos and exported policies."""
