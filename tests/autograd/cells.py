"""Runs a cell on the engine, Paddle or PyTorch, as IPython would, with or without the diagnosis."""

import ast
import contextlib
import importlib
import itertools
import linecache
import re
import textwrap
import warnings

import pytest

import sot_notebook
from sot_notebook.producers.table import PRODUCERS
from tests.autograd.porting import constant, to_torch

_numbers = itertools.count()

PRODUCER_PARAMS = [
    "engine",
    pytest.param("paddle", marks=pytest.mark.paddle),
    pytest.param("torch", marks=pytest.mark.torch),
]


class Cell:
    """`source` is in Paddle's spelling, unless it names torch. `# <- name` marks a line."""

    def __init__(self, framework, source):
        source = textwrap.dedent(source).lstrip("\n")
        source = to_torch(source) if framework == "torch" and "torch" not in source else source
        lines = source.splitlines()
        found = ((re.search(r"# <- (\w+)", line), n) for n, line in enumerate(lines, 1))
        self.marks = {mark[1]: lineno for mark, lineno in found if mark}
        self.framework, self.module = (
            framework,
            importlib.import_module(PRODUCERS[framework].module),
        )
        self.error = None
        nn = self.module.nn
        name = "torch" if framework == "torch" else "paddle"
        self.names = {name: self.module, "nn": nn, "F": nn.functional, "constant": constant}
        self.names["__name__"] = "__main__"
        filename = f"cell{next(_numbers)}.py"
        linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
        self.statements = [
            compile(ast.Module([statement], []), filename, "exec")
            for statement in ast.parse(source).body
        ]

    def run(self, within=None):
        (self.module.manual_seed if self.framework == "torch" else self.module.seed)(0)
        try:
            with warnings.catch_warnings(), within or contextlib.nullcontext() as self.report:
                warnings.simplefilter("ignore")
                for statement in self.statements:
                    exec(statement, self.names)
        except Exception as error:
            self.error = error
        finally:
            self.module.set_grad_enabled(True)
        return self

    def diagnose(self, **options):
        report = self.run(sot_notebook.backward_debug(on=self.framework, **options)).report
        assert not [note for note in report.notes if "fault of its own" in note or "has no" in note]
        if self.error and not any(finding.kind == "raises" for finding in report.findings):
            raise self.error
        return report

    def verdicts(self, report):
        """Each finding's kind, with the marks on its origin and its write."""
        marked = {lineno: mark for mark, lineno in self.marks.items()}

        def mark(location):
            return location and marked.get(location.lineno, location.line)

        return [(f.kind, mark(f.origin), mark(f.write)) for f in report.findings]

    def bits(self):
        """Every tensor and gradient that the cell left behind, and the next random numbers."""
        tensors = {"random": self.module.rand([4])}
        for name, value in self.names.items():
            if isinstance(value, self.module.Tensor):
                tensors[name] = value
            elif hasattr(value, "named_parameters") and not isinstance(value, type):
                tensors.update(value.named_parameters(prefix=name))
        leaves = {name: tensor.grad for name, tensor in tensors.items() if tensor.is_leaf}
        tensors |= {f"{name}.grad": grad for name, grad in leaves.items() if grad is not None}
        return {name: tensor.detach().numpy().tobytes() for name, tensor in tensors.items()}
