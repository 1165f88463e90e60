"""What is particular to each engine and gateway."""
