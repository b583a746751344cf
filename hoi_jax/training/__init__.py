"""The training loop, checkpoints and work directories that all tasks share."""
