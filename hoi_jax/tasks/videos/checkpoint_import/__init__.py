"""Conversion of the ASSIGN authors' PyTorch checkpoints."""
