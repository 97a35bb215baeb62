from tests.kernels.fixtures import cache_folder, compiling, isolated  # noqa: F401
