"""Observes real PyTorch."""
