"""The engine's speed and memory, beside PaddlePaddle and PyTorch."""
