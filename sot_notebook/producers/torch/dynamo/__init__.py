"""Reads the private state of PyTorch's translator, `torch._dynamo`."""
