"""Configuration of JAX's persistent compilation cache."""

import os
from pathlib import Path


def enable_compilation_cache() -> None:
    """Caches compiled code between commands, unless environment variables override it. Call it before importing JAX."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hoi_jax", "xla")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # In a user's cache, a size limit would evict other entries.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache_directory)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**30))
