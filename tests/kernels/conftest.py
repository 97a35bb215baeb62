import pytest

from sot_notebook.engine.core import fusion
from sot_notebook.engine.kernels import recipes


@pytest.fixture(scope="session")
def cache_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, cache_folder):
    monkeypatch.setenv("SOT_NOTEBOOK_CACHE", str(cache_folder))
    monkeypatch.setenv("SOT_NOTEBOOK_RAISE_FAULTS", "1")
    recipes.recipe_for.cache_clear()
    yield
    recipes.recipe_for.cache_clear()


@pytest.fixture
def compiling(monkeypatch):
    """Every recipe is compiled at its first use."""
    monkeypatch.setattr(recipes, "WORK_BEFORE_ANY", 0)
    monkeypatch.setattr(recipes, "WORK_BEFORE_EACH", 0)


@pytest.fixture
def any_size(monkeypatch):
    """Even the smallest ops are put off."""
    monkeypatch.setattr(fusion, "LARGE", 0)
