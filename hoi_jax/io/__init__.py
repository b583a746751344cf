"""Readers and writers of general file types, and access to local and object storage."""
