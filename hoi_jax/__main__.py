"""Runs the command line as `python -m hoi_jax`."""

import sys

from hoi_jax.cli.main import main

sys.exit(main())
