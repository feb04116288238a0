"""What every layer shares: config, spaces, fragments, seeds and errors."""
