"""GPU time, energy and cost, and their split between prefill and decode."""
