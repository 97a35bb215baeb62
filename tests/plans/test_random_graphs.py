"""Plans give the bits of eager code on random graphs: values and gradients, odd inputs included.

PLAN_SEEDS=200 pytest tests/plans/test_random_graphs.py tries that many with compiled kernels too.
"""

import os

import pytest

from tests.plans.random_graphs import check

SIZES = [(24, 32), (7, 300), (1, 17), (5, 8), (0, 16)]


@pytest.mark.parametrize("seed", range(120))
def test_without_kernels(seed):
    assert not check(seed, [2, 8, 30], SIZES).kernels


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLAN_SEEDS", "6"))))
def test_with_kernels(compiling, seed):
    check(seed, [2, 4, 6], SIZES)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLAN_SEEDS", "2"))))
def test_on_the_gpu(compiling, backend, seed):
    check(seed, [2, 3], [(3, 16), (2, 19)], "gpu")
