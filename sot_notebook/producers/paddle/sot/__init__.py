"""Reads the private state of Paddle's translator, `paddle.jit.sot`."""
