"""The CPU back end for fused ops. Only `compiler` imports numba."""
