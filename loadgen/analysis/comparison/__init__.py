"""Two arms, each one run or a set of trials, and the verdict between them."""
