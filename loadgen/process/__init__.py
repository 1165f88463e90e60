"""Child processes, pipes, signals and locks."""
