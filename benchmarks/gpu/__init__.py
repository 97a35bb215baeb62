"""Checks and times the engine, and `backward_debug()` on PyTorch, on a real GPU."""
