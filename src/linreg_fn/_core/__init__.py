"""The design matrix, the normal equation, the objective, metrics, `fit` and `predict`."""
