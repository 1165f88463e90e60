"""The model of a fleet: step costs, scheduler and cache. It is told the time."""
