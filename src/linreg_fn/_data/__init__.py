"""From what users hold to `Rows`, and from a `Status` to errors and warnings."""
