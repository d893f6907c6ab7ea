"""Models, priors and the ways to evaluate them."""
