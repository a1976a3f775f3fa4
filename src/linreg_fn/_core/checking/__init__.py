"""`check_derivative`: a derivative that was derived by hand, against autodiff and the values."""
