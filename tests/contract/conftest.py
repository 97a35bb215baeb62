import pytest

from tests.autograd.cells import PRODUCER_PARAMS


@pytest.fixture(params=PRODUCER_PARAMS)
def producer(request):
    return request.param


@pytest.fixture(params=PRODUCER_PARAMS[1:])
def framework(request):
    return request.param
