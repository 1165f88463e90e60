"""A run, for people."""
