"""Fixtures for the tests that compile kernels."""

import pytest

from sot_notebook.engine.kernels import compiling as compiler


@pytest.fixture(scope="session")
def cache_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, cache_folder):
    """Nothing is compiled unless a test asks for it, whatever work other tests have done."""
    monkeypatch.setenv("SOT_NOTEBOOK_CACHE", str(cache_folder))
    monkeypatch.setattr(compiler, "WORK_BEFORE_ANY", float("inf"))


@pytest.fixture
def compiling(monkeypatch, isolated):
    """Every kernel is compiled at its first use."""
    monkeypatch.setattr(compiler, "WORK_BEFORE_ANY", -1)
    monkeypatch.setattr(compiler, "WORK_BEFORE_EACH", -1)
