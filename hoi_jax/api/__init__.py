"""The Python function of each command, one in each module."""
