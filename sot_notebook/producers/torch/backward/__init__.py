"""Reports PyTorch's forward and backward passes to the diagnosis."""
