"""Losses other than the square, which are minimised by reweighted least squares."""
