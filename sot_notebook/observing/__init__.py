"""Chooses a producer and attaches to it, for the magics, the Python API and scripts alike."""
