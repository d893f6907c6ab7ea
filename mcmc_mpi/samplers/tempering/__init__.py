"""Non-reversible parallel tempering from the prior to the posterior (Syed and others, 2022)."""
