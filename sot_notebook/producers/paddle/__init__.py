"""Observes real PaddlePaddle."""

import os

import paddle

from sot_notebook.producers.layers import LayerClass

FOLDER = os.path.dirname(paddle.__file__) + os.sep
JIT_FOLDER = os.path.join(FOLDER, "jit", "")
LAYERS = LayerClass(paddle.nn.Layer, paddle.nn.Layer.__call__.__code__, "_sub_layers")
