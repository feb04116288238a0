"""What every layer shares: spaces, fragments, seeds, signals and errors."""
