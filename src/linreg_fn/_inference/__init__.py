"""Statistics of a `Fit`: tests, covariances, intervals, diagnostics and the printed table."""
