"""`Sums` and `Fit`: the one least-squares solver, and one rule for its derivatives."""
