"""Timings: see docs/performance.md."""
