"""The notebook cells that the browser tests run."""

SETUP = """
%load_ext sot_notebook
import sot_notebook.engine as paddle
x = paddle.ones([2])
"""

CAUGHT = """
%%sot --fresh -o trace
y = x + 1
try:
    raise KeyError("k")
except LookupError:
    y = y * 2
y = y - 1
"""

RECOMPILED = """
%%sot
mode = "train"

@paddle.jit.to_static
def scale(x):
    return x * 2 if mode == "train" else x * 3

scale(x)
mode = "eval"
scale(x);
"""

BACKWARD = """
%%backward_debug
def distances(squared):
    return paddle.sqrt(squared)

w = paddle.zeros([3])
w.stop_gradient = False
distances(w * w).sum().backward()
"""
