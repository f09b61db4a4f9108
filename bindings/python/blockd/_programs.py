"""Finds the daemon that was installed with this package."""

import os

# From site-packages/blockd up to the prefix of a virtual environment.
_MAX_DEPTH = 5


def daemon() -> str:
    """Works in an environment that is not activated, so is not on the PATH."""
    directory = os.path.abspath(__file__)
    for _ in range(_MAX_DEPTH):
        directory = os.path.dirname(directory)
        program = os.path.join(directory, "bin", "blockd")
        if os.path.isfile(program):
            return program
    return "blockd"
