"""What recording Paddle's SOT and PyTorch's Dynamo have in common."""
