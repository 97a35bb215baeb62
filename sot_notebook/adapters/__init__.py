"""Observers that fill a trace from a producer. Each imports its framework; this package none."""
