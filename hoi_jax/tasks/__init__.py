"""Connects each model to prepared data, the training loop and the metrics."""
