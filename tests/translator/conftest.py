import gc

import pytest


@pytest.fixture
def quick_collections():
    """Keeps `gc.collect()` from going through all that earlier tests have loaded."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def every_tensor_is_large(monkeypatch):
    """So that any test would show a tensor which the recorder lets go of too soon."""
    monkeypatch.setattr("sot_notebook.engine.translator.lifetimes._LARGE", 0)
