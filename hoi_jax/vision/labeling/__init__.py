"""Selects what to label next, and the pre-labels to show."""
