"""The simulated fleet. Everything that it reports is labelled simulated."""
