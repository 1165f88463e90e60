"""`loadgen ab`: the same sessions on two arms."""
