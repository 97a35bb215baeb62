import ast
import itertools
import linecache
import textwrap

import pytest

import sot_notebook.engine as paddle
from sot_notebook.diagnosis.diagnoser import Diagnoser
from sot_notebook.producers.engine.hooks import observing

_numbers = itertools.count()


class Cell:
    """Source that runs one statement at a time, as IPython runs a cell."""

    def __init__(self, source):
        self.source = textwrap.dedent(source).lstrip("\n")
        self.filename = f"cell{next(_numbers)}.py"
        self.names, self.error = {}, None
        lines = self.source.splitlines(keepends=True)
        linecache.cache[self.filename] = len(self.source), None, lines, self.filename
        self.statements = [
            compile(ast.Module([statement], []), self.filename, "exec")
            for statement in ast.parse(self.source).body
        ]

    def run(self, execute=exec):
        paddle.seed(0)
        self.names.update(paddle=paddle, F=paddle.nn.functional, __name__="__main__")
        try:
            for statement in self.statements:
                execute(statement, self.names, self.names)
        except Exception as error:
            self.error = error
        return self

    def diagnose(self, execute=exec, **options):
        diagnoser = Diagnoser("engine", **options)
        with observing(diagnoser):
            self.run(execute)
        report = diagnoser.finish()
        assert not [note for note in report.notes if "fault of its own" in note]
        if not any(finding.kind == "raises" for finding in report.findings) and self.error:
            raise self.error
        return report


@pytest.fixture
def cell():
    return Cell


@pytest.fixture
def diagnose():
    return lambda source, **options: Cell(source).diagnose(**options)


@pytest.fixture
def finding(diagnose):
    """The one finding for a cell."""

    def only(source):
        (found,) = diagnose(source).findings
        return found

    return only
