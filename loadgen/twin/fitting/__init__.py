"""Fitting a twin to what was seen of a fleet from outside.

A source (from_runs.py, from_logs.py) gives the calls that it saw. They are replayed through the model (replay.py), and
the costs are moved until its times match theirs (solver.py). fit.py puts that together with the other settings.
"""
