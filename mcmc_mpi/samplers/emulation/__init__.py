"""Regressions on the values that the model has given."""
