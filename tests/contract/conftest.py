import pytest

from tests.autograd.cells import PRODUCER_PARAMS


@pytest.fixture(params=PRODUCER_PARAMS)
def producer(request):
    return request.param
