"""Hooks that run before and after a layer's `forward`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sot_notebook.engine.nn.layer import Layer


class Hook:
    """A function attached to a layer, until `remove()` is called."""

    def __init__(
        self,
        layer: "Layer",
        function: Callable[..., Any],
        *,
        before: bool,
        with_kwargs: bool,
        prepend: bool,
    ) -> None:
        if not callable(function):
            raise TypeError(f"A forward hook must be callable, but got {function!r}.")
        self.layer = layer
        self.function = function
        self.before = before
        self.with_kwargs = with_kwargs
        # A new tuple each time, so that a hook may add or remove hooks while they run.
        layer._hooks = (self, *layer._hooks) if prepend else (*layer._hooks, self)

    def remove(self) -> bool:
        """Detach the hook. Returns whether it was still attached."""
        attached = self.layer._hooks
        self.layer._hooks = tuple(hook for hook in attached if hook is not self)
        return self in attached


def call(layer: "Layer", inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run `layer.forward` between its hooks."""
    for hook in layer._hooks:
        if hook.before:
            inputs, kwargs = _before(hook, layer, inputs, kwargs)
    output = layer.forward(*inputs, **kwargs)
    for hook in layer._hooks:
        if not hook.before:
            output = _after(hook, layer, inputs, kwargs, output)
    return output


def _before(
    hook: Hook, layer: "Layer", inputs: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if hook.with_kwargs:
        changed = hook.function(layer, inputs, kwargs)
        return (inputs, kwargs) if changed is None else changed
    changed = hook.function(layer, inputs)
    if changed is None:
        return inputs, kwargs
    return (changed if isinstance(changed, tuple) else (changed,)), kwargs


def _after(
    hook: Hook, layer: "Layer", inputs: tuple[Any, ...], kwargs: dict[str, Any], output: Any
) -> Any:
    if hook.with_kwargs:
        changed = hook.function(layer, inputs, kwargs, output)
    else:
        changed = hook.function(layer, inputs, output)
    return output if changed is None else changed
