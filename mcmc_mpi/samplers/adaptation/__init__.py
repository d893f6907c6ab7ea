"""What happens between rounds. Each part stands once, for every sampler."""
