"""Generated kernels. Only the modules in here import numba, and only when a kernel is needed."""
