"""Trains libraries' own models, as they are and with a fault planted, and counts the warnings."""
