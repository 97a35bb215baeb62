import pytest

from sot_notebook.engine.amp import debugging


@pytest.fixture(autouse=True)
def _checker_off(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    debugging.disable_tensor_checker()
