import gc

import pytest

from tests.adapters.frameworks import Framework


def fresh(name):
    framework = Framework(name)
    framework.adapter.forget()
    # Paddle collects garbage after every translation, which is slow with all this imported.
    gc.freeze()
    if name == "paddle":
        with framework.module.jit.sot.utils.min_graph_size_guard(0):
            yield framework
    else:
        yield framework
    gc.unfreeze()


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
