"""Chooses the hint that fits a break or a recompile, for every compiler."""
