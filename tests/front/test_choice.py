"""Which framework is observed. Empty modules stand in for the real ones, which load slowly."""

import sys
from types import ModuleType

import pytest

from sot_notebook.observing.choice import Choice, choose
from sot_notebook.support.imports import after_import


@pytest.fixture
def names(monkeypatch):
    """A namespace that holds something of every framework."""
    for name in ("torch", "paddle"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    names = {"__name__": "notebook"}
    exec(
        """
import functools, os, torch, paddle as real
import sot_notebook.engine as paddle
Module = type("Module", (), {"__module__": "torch.nn.modules.module"})
class Net(Module): pass
class Trainer:
    def __init__(self): self.parts = {"nets": [Net()]}
class Steps:
    def go(self): return real.ones([1])
def train(): return torch.ones(1)
net, trainer, steps, bound = Net(), Trainer(), Steps(), functools.partial(train)
x = paddle.ones([1])
""",
        names,
    )
    return names


def chosen(source, names, **options):
    return choose(None, [compile(source, "cell", "exec")], names, **options)


@pytest.mark.parametrize(
    ("source", "producer"),
    [
        ("paddle.ones([1])", "engine"),
        ("real.ones([1])", "paddle"),
        ("x + 1", "engine"),
        ("net(1)", "torch"),
        ("Net()", "torch"),
        ("trainer.fit()", "torch"),
        ("steps.go()", "paddle"),
        ("bound()", "torch"),
        ("def f():\n    return train()", "torch"),
        ("import paddle\nx = paddle.ones([1])\nx + 1", "paddle"),
        ("from torch.nn import functional", "torch"),
        ("from sot_notebook import engine", "engine"),
        ("def main():\n    import torch", "torch"),
    ],
)
def test_the_framework_that_the_code_uses(names, source, producer):
    assert chosen(source, names) == Choice(producer)


def test_two_frameworks(names):
    assert chosen("torch.ones(1); paddle.ones([1]) + x", names) == Choice(
        "engine", True, ("torch",)
    )


def test_code_that_uses_none(names):
    assert chosen("os.getcwd()", names) == Choice("engine", settled=False)
    assert chosen("os.getcwd()", names, surroundings=lambda: [names["net"]]) == Choice("torch")


def test_no_user_code_runs(names):
    touched = []

    def spy(*arguments):
        touched.append(arguments)
        raise AttributeError

    hooks = dict.fromkeys(["__getattribute__", "__iter__", "__eq__", "__bool__", "__len__"], spy)
    meta = type("Meta", (type,), hooks)
    names["things"] = [
        meta("Thing", (), {**hooks, "__class__": property(spy), "__dict__": property(spy)})(),
        meta("Items", (list,), hooks)(),
        meta("Lazy", (ModuleType,), hooks)("lazy"),
    ]
    touched.clear()
    assert not chosen("things", names).settled
    assert len(touched) == 0


def test_unknown_name():
    with pytest.raises(ValueError, match="on must be one of engine, paddle, torch, not 'jax'"):
        choose("jax", [], {})


def test_action_follows_the_import_and_leaves_no_trace(tmp_path, monkeypatch):
    (tmp_path / "late_module.py").write_text("ready = True")
    monkeypatch.syspath_prepend(tmp_path)
    finders, seen = list(sys.meta_path), []
    with after_import("late_module", lambda: seen.append(sys.modules["late_module"].ready)):
        assert "late_module" not in sys.modules
        import late_module
    del sys.modules["late_module"]
    assert seen == [True]
    assert sys.meta_path == finders
    assert "exec_module" not in vars(late_module.__loader__)
