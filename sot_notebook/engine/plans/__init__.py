"""Lowers a hot graph to a plan: generated code that works on arrays, forward and backward.

`planner` decides when. `tracing` writes down the graph's primitives, `rewrites` and `grouping` turn
them into fused kernels, and `program` writes the code. `regions` ties a run into autograd.
"""
