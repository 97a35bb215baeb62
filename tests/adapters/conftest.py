import pytest

from tests.adapters.frameworks import Framework


def fresh(name):
    with Framework(name).compiling() as framework:
        yield framework


@pytest.fixture(
    params=[
        pytest.param("paddle", marks=pytest.mark.paddle),
        pytest.param("torch", marks=pytest.mark.torch),
    ]
)
def fw(request):
    """Each framework in turn, with an empty cache."""
    yield from fresh(request.param)


@pytest.fixture
def paddle_fw():
    yield from fresh("paddle")


@pytest.fixture
def torch_fw():
    yield from fresh("torch")
