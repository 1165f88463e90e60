"""What is learnt about a fleet before the load.

A run finds its target (target.py) and looks at its telemetry (sources.py, survey.py). It then sends a few small calls,
the probes (prober.py), to learn which request fields the server takes (probe.py), what its chat template adds
(template.py) and how it streams (streaming.py, traits.py).
"""
