"""The default sampler, which learns its proposal in warm-up and then freezes it."""
