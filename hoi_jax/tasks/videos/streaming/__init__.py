"""Frame-by-frame inference with a causal video model."""
