"""Prepared image data: storage, candidate pairs, labels and batch collation."""
