"""Readers and writers of video tracks, segments and appearance features."""
