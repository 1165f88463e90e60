"""Locust's master, workers and users. Importing Locust monkey-patches the process, so these run alone."""
