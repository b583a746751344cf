"""Readers and writers that convert file formats to and from `hoi_jax.records`. Imports no JAX."""
