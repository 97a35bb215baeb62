"""What the workloads need that the three frameworks spell differently."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

Action = Callable[[], object]
RATE = 1e-3


@dataclass(frozen=True)
class Framework:
    api: Any
    layer: Any
    tensor: Callable[[Any, bool], Any]
    """From an array, and whether it wants a gradient."""
    permute: Callable[[Any, list[int]], Any]
    translate: Callable[[Any], Any]
    """Bytecode translation alone."""
    compile: Callable[[Any], Any]
    """Translation with the best code generation that it has on a CPU."""
    optimize: Callable[[Any, str], tuple[Action, Action]]
    """A model's update, and what clears its gradients."""
    forget_gradient: Callable[[Any], object]
    debugging: Callable[[], AbstractContextManager[Any]]
    """Forward stacks and NaN checks."""


def engine() -> Framework:
    api = import_module("sot_notebook.engine")
    debugging = import_module("sot_notebook").backward_debug
    return _with_paddle_api(api, api.jit.to_static, debugging)


def paddle() -> Framework:
    api = import_module("paddle")

    @contextmanager
    def debugging() -> Iterator[None]:
        flags = {"FLAGS_call_stack_level": 3, "FLAGS_check_nan_inf": True}
        before = api.get_flags(list(flags))
        api.set_flags(flags)
        try:
            yield
        finally:
            api.set_flags(before)

    def translate(function: Any) -> Any:
        return api.jit.to_static(function, full_graph=False, backend=None)

    return _with_paddle_api(api, translate, debugging)


def _with_paddle_api(api: Any, translate: Any, debugging: Any) -> Framework:
    def optimize(model: Any, rule: str) -> tuple[Action, Action]:
        optimizer = getattr(api.optimizer, rule)(RATE, parameters=model.parameters())
        return optimizer.step, optimizer.clear_grad

    return Framework(
        api=api,
        layer=api.nn.Layer,
        tensor=lambda array, wanted: api.to_tensor(array, stop_gradient=not wanted),
        permute=api.transpose,
        translate=translate,
        compile=translate,
        optimize=optimize,
        forget_gradient=lambda tensor: tensor.clear_gradient(False),
        debugging=debugging,
    )


def torch() -> Framework:
    api = import_module("torch")

    def optimize(model: Any, rule: str) -> tuple[Action, Action]:
        optimizer = getattr(api.optim, rule)(model.parameters(), RATE)
        return optimizer.step, optimizer.zero_grad

    return Framework(
        api=api,
        layer=api.nn.Module,
        tensor=lambda array, wanted: api.tensor(array, requires_grad=wanted),
        permute=api.permute,
        translate=lambda function: api.compile(function, backend="eager"),
        compile=lambda function: api.compile(function, backend="inductor"),
        optimize=optimize,
        forget_gradient=lambda tensor: setattr(tensor, "grad", None),
        debugging=api.autograd.detect_anomaly,
    )


FRAMEWORKS = {each.__name__: each for each in (engine, paddle, torch)}
