from functools import partial

import pytest

from tests.autograd.cells import Cell


@pytest.fixture(
    params=[
        pytest.param("paddle", marks=pytest.mark.paddle),
        pytest.param("torch", marks=pytest.mark.torch),
    ]
)
def framework(request):
    return request.param


@pytest.fixture
def cell(framework):
    """Makes cells for each framework in turn."""
    return partial(Cell, framework)
