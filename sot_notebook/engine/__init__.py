"""An eager engine with Paddle's API."""
