"""`loadgen ab --budget`: `planning` chooses what a trial sends, and `schedule` how long it lasts."""
