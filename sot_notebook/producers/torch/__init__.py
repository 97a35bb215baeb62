"""Observes real PyTorch."""

import os

import torch

from sot_notebook.producers.layers import LayerClass

FOLDER = os.path.dirname(torch.__file__) + os.sep
LAYERS = LayerClass(torch.nn.Module, torch.nn.Module._call_impl.__code__, "_modules")
