"""What differs between the supported versions of PyTorch, 2.8 to 2.14.

Each difference is found by looking for the name, so that a nightly build gets the right side.
"""

import torch

data_pointer = getattr(torch.Tensor, "const_data_ptr", torch.Tensor.data_ptr)
"""The address of a tensor's memory. The constant form, from 2.12, leaves a lazy clone shared."""
