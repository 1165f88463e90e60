"""Whole experiments: they start the processes and own their lifetimes."""
