"""Triplet AP, V-COCO AP, segment F1 and error analysis, in NumPy. This package does not import JAX."""
