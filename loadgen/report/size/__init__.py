"""The reports of `loadgen size`."""
