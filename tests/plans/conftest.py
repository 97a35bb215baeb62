import pytest

from sot_notebook.engine.plans import planner
from sot_notebook.engine.translator import entry
from tests.cuda.conftest import backend  # noqa: F401
from tests.kernels.fixtures import cache_folder, compiling, isolated  # noqa: F401


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    """Any graph gets a plan at its first replay, and ops of any size may be fused."""
    monkeypatch.setattr(planner, "HOT_CALLS", 1)
    monkeypatch.setattr(planner, "SMALLEST_FUSED", 1)
    monkeypatch.setattr(entry, "FEWEST_PLANNED", 1)
