"""Turns a producer's events into verdicts. Nothing here knows a framework."""
