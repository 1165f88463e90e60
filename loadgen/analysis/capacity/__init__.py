"""From the levels of a sweep to a capacity.

`assessment` turns each run into a `Level`, `search` picks the next load, and `answer` reads the capacity from them all.
"""
