"""A workload, for people: what `inspect` and `fit` print."""
