"""Observes real PaddlePaddle."""
