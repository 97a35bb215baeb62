"""Paddle's tensor functions, as composites of the primitives. None touches an array."""
