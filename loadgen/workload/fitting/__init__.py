"""A profile like a trace, and the figures that sizing needs."""
