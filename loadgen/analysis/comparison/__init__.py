"""Two arms, each one run or a set of trials, and the verdict between them.

`trial` reads the runs. `measure` gives each metric with its interval, and `judging` its verdict. `verdict` (or, for a
mirror's sides, `mirrored`) adds what stands in the way of a fair comparison, and gives the `Comparison` of `result`.
`costs` takes the place of `measure` for the trials of an `ab --budget`.
"""
