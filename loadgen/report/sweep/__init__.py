"""A sweep, for people."""
