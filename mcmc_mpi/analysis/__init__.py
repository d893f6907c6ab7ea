"""The result, its diagnostics and its plots."""
