"""What observing Paddle's and PyTorch's training have in common. It imports neither."""
