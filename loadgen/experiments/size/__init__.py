"""The search for the cheapest fleet that meets some SLOs, on twins."""
