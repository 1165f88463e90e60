"""From the levels of a sweep to a capacity, and what ran out."""
