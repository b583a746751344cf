"""Storage, sampling and batching of prepared datasets."""
