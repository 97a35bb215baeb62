"""What the backward adapters of Paddle and PyTorch share. It imports neither."""
