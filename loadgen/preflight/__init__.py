"""What is learnt about a fleet before the load."""
