"""Fixed effects and instruments: least squares after a projection."""
