"""Models: what each keeps in memory, and what it reads and computes for a token."""
