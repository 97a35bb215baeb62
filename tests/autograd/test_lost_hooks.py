"""A version that lacks a private hook costs part of the report, and the headline says so."""

import pkgutil

import sot_notebook
from sot_notebook.support.patches import Patches
from tests.autograd.cells import Cell

TRAINING = """
model = nn.Sequential(nn.Linear(2, 4), nn.Dropout(0.5), nn.Linear(4, 1))
optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
for _ in range(2):
    optimizer.clear_grad()
    model(paddle.randn([3, 2])).sum().backward()
    optimizer.step()
"""


def test_each_hook_in_turn_is_missing(framework, monkeypatch):
    expected, targets, find = Cell(framework, TRAINING).run().bits(), set(), Patches.find
    with monkeypatch.context() as patch:
        patch.setattr(Patches, "find", lambda self, *to: targets.add(to[0]) or find(self, *to))
        assert "no error, NaN or missing" in repr(Cell(framework, TRAINING).diagnose())
    assert len(targets) > 8

    resolve_name = pkgutil.resolve_name
    for missing in sorted(targets):
        # The framework needs the function itself, so it is hidden from us alone.
        def resolve(name, missing=missing):
            return resolve_name(f"{name}_renamed" if name == missing else name)

        monkeypatch.setattr(pkgutil, "resolve_name", resolve)
        cell = Cell(framework, TRAINING).run(sot_notebook.backward_debug(on=framework))
        assert (cell.error, cell.bits(), cell.report.findings) == (None, expected, ()), missing
        headline = repr(cell.report).splitlines()[0]
        assert "part of the run was not observed" in headline, missing
        assert any(missing.replace(":", ".") in note for note in cell.report.notes), missing
