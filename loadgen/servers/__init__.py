"""What is particular to each engine and gateway: its metric names, headers, error wordings and advice.

To add one, write a module that defines an `Engine` or a `Gateway` (see server.py), and list it in registry.py.
"""
