"""The solver by QR factors, which serves until the Gram solver has all its callers."""
