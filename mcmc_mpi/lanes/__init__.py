"""Compiled building blocks: the vector type, random streams, elementary functions."""
