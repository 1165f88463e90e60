"""`loadgen replay`: a trace on its own clock."""
