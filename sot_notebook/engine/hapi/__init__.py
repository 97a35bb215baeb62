"""Paddle's high-level API: `paddle.Model` and `paddle.summary`."""
