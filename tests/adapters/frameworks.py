"""One face for Paddle and PyTorch, so that a test program runs on both."""

import gc
import importlib
import inspect
import logging
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from unittest import mock

from sot_notebook.producers.table import PRODUCERS
from sot_notebook.trace.log import TranslationLog


class Framework:
    def __init__(self, name):
        self.name = name
        self.module = importlib.import_module(name)
        self.adapter = PRODUCERS[name]
        nn = self.module.nn
        if name == "torch":
            self.Layer, self.LayerList = nn.Module, nn.ModuleList
            self.tensor = self.module.tensor
        else:
            self.Layer, self.LayerList = nn.Layer, nn.LayerList
            self.tensor = self.module.to_tensor
        self.Linear, self.ones, self.no_grad = nn.Linear, self.module.ones, self.module.no_grad

    @contextmanager
    def compiling(self):
        """An empty cache and no minimum graph size, without the chores that slow each compile."""
        self.adapter.forget()
        with ExitStack() as settings:
            for setting in _paddle_settings() if self.name == "paddle" else _torch_settings():
                settings.enter_context(setting)
            settings.enter_context(older_objects_frozen())
            yield self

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
        with self.adapter.translating(log, **options):
            yield log.finish

    def record(self, function, *calls):
        """Call `function` once with each tuple of arguments. The recorder must not fail."""
        with self.recording() as finish:
            for arguments in calls:
                function(*arguments)
        trace = finish()
        assert not faults(trace)
        return trace


def _paddle_settings():
    from paddle.jit.sot import utils

    yield utils.min_graph_size_guard(0)
    # For each value that it meets, SOT lists and sorts the builtins again.
    members = SimpleNamespace(**vars(inspect) | {"getmembers": cache(inspect.getmembers)})
    yield mock.patch.object(utils.utils, "inspect", members)


def _torch_settings():
    # Dynamo times each entry's guards for its logs, which takes longer than tracing.
    yield mock.patch("torch._dynamo.guards.profile_guard_manager", lambda *_: 0)
    # pytest listens to every logger, and this one writes out whatever is compiled.
    yield mock.patch("torch._logging._internal.trace_log", logging.Logger("trace"))


@contextmanager
def older_objects_frozen():
    """Keeps a collection, which Paddle asks for after each translation, off both frameworks."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def faults(trace):
    return [note for note in trace.notes if "recorder failed" in note or "version has no" in note]
