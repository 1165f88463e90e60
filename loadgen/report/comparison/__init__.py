"""A comparison, for people."""
