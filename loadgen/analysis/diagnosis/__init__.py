"""What limits a fleet.

`symptoms.diagnose` measures, once for a run, how hard each resource was pressed. Three questions are answered from it:
what cost this run the most time (`findings`), what ran out where an SLO was missed (`bottleneck`), and why latency
moved between two arms (`changes`).
"""
