"""Statistics, and figures that may be unknown."""
