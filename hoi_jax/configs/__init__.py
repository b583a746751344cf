"""One module per experiment. Its `get_config()` returns a `ConfigDict`; a `base` argument names a config to vary."""
