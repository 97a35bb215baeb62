import gc

import pytest


@pytest.fixture
def quick_collections():
    """Keeps `gc.collect()` from going through all that earlier tests have loaded."""
    gc.freeze()
    yield
    gc.unfreeze()
