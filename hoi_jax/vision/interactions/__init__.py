"""The model of `detect`, which scores interactions in pixels without training by the user.

`captions`, `fusion`, `box_prior`, `summary` and `weights_io` do not need the `vision` extra.
"""
