"""A fitted model: `Fit`, and the functions that make one or use one."""
