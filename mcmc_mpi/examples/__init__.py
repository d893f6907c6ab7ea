"""Example models, written as a user writes one."""
