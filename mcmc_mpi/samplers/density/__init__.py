"""Densities that stand in for the posterior, and the coordinates in which they do."""
