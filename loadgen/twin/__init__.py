"""A twin is the model of one fleet.

The modules here are the model: step costs, scheduler, cache and router. It is told the time, and never waits.
`virtual` runs a load on it in virtual time, `fitting` fits it to measurements, and `loadgen.sim` serves it over HTTP.
"""
