"""One face for Paddle and PyTorch, so that a test program runs on both."""

import importlib
from contextlib import contextmanager

from sot_notebook.trace.log import TranslationLog


class Framework:
    def __init__(self, name):
        self.name = name
        self.module = importlib.import_module(name)
        self.adapter = importlib.import_module(f"sot_notebook.adapters.{name}.translation")
        nn = self.module.nn
        if name == "torch":
            self.Layer, self.LayerList = nn.Module, nn.ModuleList
            self.tensor = self.module.tensor
        else:
            self.Layer, self.LayerList = nn.Layer, nn.LayerList
            self.tensor = self.module.to_tensor
        self.Linear, self.ones, self.no_grad = nn.Linear, self.module.ones, self.module.no_grad

    def jit(self, function):
        if self.name == "torch":
            return self.module.compile(function, backend="eager")
        return self.module.jit.to_static(function)

    def sgd(self, layer):
        if self.name == "torch":
            return self.module.optim.SGD(layer.parameters(), lr=0.1)
        return self.module.optimizer.SGD(parameters=layer.parameters())

    @contextmanager
    def recording(self, **options):
        """Gives a function that returns the trace, once the block has ended."""
        log = TranslationLog(self.name)
        with self.adapter.observing(log, **options):
            yield log.finish

    def record(self, function, *calls):
        """Call `function` once with each tuple of arguments. The recorder must not fail."""
        with self.recording() as finish:
            for arguments in calls:
                function(*arguments)
        trace = finish()
        assert not faults(trace)
        return trace


def faults(trace):
    return [note for note in trace.notes if "recorder failed" in note or "version has no" in note]
