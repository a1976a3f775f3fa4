"""How a computation runs: kernels and their dispatch, double words, control flow and autodiff."""
