"""`loadgen twin --target`: measure a fleet, fit its twin, and check that twin on a load that it has not seen."""
