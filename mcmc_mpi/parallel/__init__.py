"""Ranks, dealing and shared windows. The only importer of mpi4py."""
