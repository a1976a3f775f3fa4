"""Estimators that are composed from least-squares fits."""
