"""The model of a fleet: step costs, scheduler, cache and router. It is told the time, and never waits."""
