"""The prefix cache: its hit rate, and why it missed."""
