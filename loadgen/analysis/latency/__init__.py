"""Latency of calls, turns and sessions, stalls, and SLOs."""
