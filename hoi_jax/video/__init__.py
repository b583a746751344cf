"""ASSIGN, which segments and labels each entity of a video: pure functions and Flax modules."""
