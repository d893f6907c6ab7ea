"""The loops of inference: plain Python on arrays, compiled on request."""
