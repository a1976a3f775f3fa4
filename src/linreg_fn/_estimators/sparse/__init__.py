"""The lasso and bounded fits: find the free coefficients, then solve for them."""
