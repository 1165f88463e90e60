"""Pure functions from a run folder's tables to figures."""
