"""The arithmetic of a fleet, before any of it is bought. Every figure is an estimate."""
