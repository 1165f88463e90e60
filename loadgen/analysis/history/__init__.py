"""Runs over time. `runs` reads them, `steps` finds where a series changed, and `result` puts the two together."""
