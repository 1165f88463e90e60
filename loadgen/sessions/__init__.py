"""What users do: they run sessions, wait, start subagents and retry.

It is the same code on a real fleet and on a twin. runtime.py says what it needs of each: a clock, and a way to call.
"""
