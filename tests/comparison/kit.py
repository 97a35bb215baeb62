"""One spelling for the three frameworks, and the running of a case that is written in it."""

import contextlib
import importlib
import inspect
import io
from dataclasses import dataclass

import numpy as np

import sot_notebook
from sot_notebook.producers.table import PRODUCERS


class Kit:
    """Makes layers, data and optimizers with the same numbers on any framework."""

    def __init__(self, name, seed=0):
        self.name, self.is_torch = name, name == "torch"
        self.fw = importlib.import_module(PRODUCERS[name].module)
        self.nn, self.F = self.fw.nn, self.fw.nn.functional
        self.Layer = self.nn.Module if self.is_torch else self.nn.Layer
        self.Function = self.fw.autograd.Function if self.is_torch else self.fw.autograd.PyLayer
        self.rng = np.random.default_rng(seed)
        (self.fw.manual_seed if self.is_torch else self.fw.seed)(seed)

    def array(self, *shape):
        return self.rng.standard_normal(shape, "float32")

    def tensor(self, array):
        return self.fw.tensor(array) if self.is_torch else self.fw.to_tensor(array)

    def data(self, *shape):
        return self.tensor(self.array(*shape))

    def linear(self, inputs, outputs, scale=1.0):
        weight, layer = (
            self.array(inputs, outputs) * scale / inputs**0.5,
            self.nn.Linear(inputs, outputs),
        )
        state = {"weight": weight.T if self.is_torch else weight, "bias": self.array(outputs) / 10}
        load = layer.load_state_dict if self.is_torch else layer.set_state_dict
        load({name: self.tensor(value.copy()) for name, value in state.items()})
        return layer

    def net(self, middle, width=8):
        """A model that calls the function `middle` between two layers."""
        first, last = self.linear(8, width), self.linear(width, 4)

        class Net(self.Layer):
            def __init__(self):
                super().__init__()
                self.first, self.last = first, last

            def forward(self, x):
                return self.last(middle(self.first(x)))

        return Net()

    def swap(self, x, *order):
        return x.permute(order) if self.is_torch else x.transpose(order)

    def optimizer(self, kind, model, rate=0.05, **settings):
        if self.is_torch:
            return getattr(self.fw.optim, kind)(model.parameters(), rate, **settings)
        return getattr(self.fw.optimizer, kind)(rate, parameters=model.parameters(), **settings)

    def clear(self, optimizer):
        optimizer.zero_grad() if self.is_torch else optimizer.clear_grad()

    def train(self, model, steps=2, kind="SGD", shape=(6, 8)):
        optimizer = self.optimizer(kind, model)
        for _ in range(steps):
            model(self.data(*shape)).square().mean().backward()
            optimizer.step()
            self.clear(optimizer)


@dataclass
class Case:
    """`program(kit, changed)` runs twice. The lines that may be blamed end in `# <- origin`."""

    program: object
    phase: str | None
    cause: str | None = None
    step: int | None = None

    @property
    def marked(self):
        lines, start = inspect.getsourcelines(self.program)
        return [number for number, line in enumerate(lines, start) if "# <- origin" in line]

    def check(self, first, second):
        comparison = quietly_compare(
            fingerprinted(self.program, first, False), fingerprinted(self.program, second, True)
        )
        found = comparison.first
        if self.phase is None:
            assert comparison.verdict == "agree", comparison
            return
        assert found is not None, comparison
        assert (found.phase, found.origin.lineno in self.marked) == (self.phase, True), comparison
        assert self.cause in (None, found.cause) and self.step in (None, found.step), comparison


def collecting(cases):
    """Gives a decorator that adds a program to `cases`, with what is expected of it."""

    def expect(*expected, **more):
        return lambda program: cases.setdefault(program.__name__, Case(program, *expected, **more))

    return expect


def fingerprinted(program, producer, *args, **options):
    kit = Kit(producer)
    with sot_notebook.fingerprint(on=producer, **options) as result:
        program(kit, *args)
    return result


def quietly_compare(first, second, **options):
    with contextlib.redirect_stdout(io.StringIO()):
        return sot_notebook.compare(first, second, **options)
