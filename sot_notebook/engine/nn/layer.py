"""`Layer`, the base class of every model.

Parameters, buffers and sublayers are ordinary instance attributes, told apart by their type. There
is no registry to keep in step, and the translator reads and writes them like any other attribute.
"""

import itertools
import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from sot_notebook.engine.core.devices import Device
from sot_notebook.engine.core.events import installed, notify
from sot_notebook.engine.core.state import enter_layer, leave_layer
from sot_notebook.engine.core.tensor import Parameter, Tensor
from sot_notebook.engine.nn import hooks, parameter, weights
from sot_notebook.engine.nn.initializer import Initializer
from sot_notebook.engine.ops.dtypes import DType, as_dtype

_Self = TypeVar("_Self", bound="Layer")
_Member = TypeVar("_Member")

_instances: Counter[str] = Counter()


class Layer:
    """A piece of a model. Subclasses set their parts in `__init__` and define `forward`."""

    # Defaults, so that a subclass which forgets `super().__init__()` has no obscure failure.
    training = True
    _full_name = "layer"
    _dtype: DType | str | None = None
    _hooks: tuple[hooks.Hook, ...] = ()
    _persistable: frozenset[str] = frozenset()
    _created = ""
    """A letter for each parameter made so far: w for a weight, b for a bias."""

    def __init__(self, name_scope: str | None = None, dtype: DType | str | None = None) -> None:
        scope = name_scope or re.sub("(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()
        self._full_name = f"{scope}_{_instances[scope]}"
        self._dtype, self.training = dtype, True
        _instances[scope] += 1

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        enter_layer(self)
        try:
            if self._hooks:
                return hooks.call(self, inputs, kwargs)
            return self.forward(*inputs, **kwargs)
        finally:
            leave_layer()

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward().")

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> hooks.Hook:
        """Call `hook(layer, inputs)` before `forward`. What it returns replaces the inputs."""
        return hooks.Hook(self, hook, before=True, with_kwargs=with_kwargs, prepend=prepend)

    def register_forward_post_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> hooks.Hook:
        """Call `hook(layer, inputs, output)` after `forward`. Its result replaces the output."""
        return hooks.Hook(self, hook, before=False, with_kwargs=with_kwargs, prepend=prepend)

    def full_name(self) -> str:
        return self._full_name

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: parameter.Attr = None,
        dtype: DType | str | None = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Any:
        """A new parameter named after this layer, or None when `attr` is False."""
        if attr is False:
            return None
        prefix = "b" if is_bias else "w"
        name = f"{self._full_name}.{prefix}_{self._created.count(prefix)}"
        self._created += prefix
        return parameter.create_parameter(
            shape, dtype or self._dtype, name, attr, is_bias, default_initializer
        )

    def add_parameter(self, name: str, parameter: Parameter | None) -> Parameter | None:
        self._add(name, parameter, Parameter)
        return parameter

    def add_sublayer(self, name: str, sublayer: _Self) -> _Self:
        self._add(name, sublayer, Layer)
        return sublayer

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Keep a tensor that is not trained. A persistable one is part of the state dict."""
        self._add(name, tensor, Tensor)
        if persistable:
            self._persistable |= {name}
        else:
            self._persistable -= {name}

    def named_children(self) -> Iterator[tuple[str, "Layer"]]:
        return _unique(self._own(Layer))

    def children(self) -> Iterator["Layer"]:
        return (child for _, child in self.named_children())

    def named_sublayers(
        self, prefix: str = "", include_self: bool = False
    ) -> Iterator[tuple[str, "Layer"]]:
        return itertools.islice(_unique(self._walk(prefix)), 0 if include_self else 1, None)

    def sublayers(self, include_self: bool = False) -> list["Layer"]:
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return _unique(self._gather(Parameter, prefix, include_sublayers))

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        return [found for _, found in self.named_parameters("", include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        tensors = _unique(self._gather(Tensor, prefix, include_sublayers))
        return ((name, found) for name, found in tensors if not isinstance(found, Parameter))

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        return [found for _, found in self.named_buffers("", include_sublayers)]

    def state_dict(self, include_sublayers: bool = True) -> OrderedDict[str, Tensor]:
        """Parameters and persistable buffers. A shared one appears under each of its names."""
        found: OrderedDict[str, Tensor] = OrderedDict()
        for path, layer in self._walk("") if include_sublayers else [("", self)]:
            buffers = [item for item in layer._own(Tensor) if item[0] in layer._persistable]
            for name, tensor in [*layer._own(Parameter), *buffers]:
                found[_join(path, name)] = tensor
        return found

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        """Copy tensors or arrays in by name. Returns the missing and the unexpected names."""
        return weights.load(self.state_dict(), state_dict)

    set_dict = load_dict = set_state_dict

    def train(self: _Self, mode: bool = True) -> _Self:
        for layer in self.sublayers(include_self=True):
            layer.training = mode
        if installed:
            notify("mode_changed", self)
        return self

    def eval(self: _Self) -> _Self:
        for layer in self.sublayers(include_self=True):
            layer.training = False
        if installed:
            notify("mode_changed", self)
        return self

    def apply(self: _Self, fn: Callable[["Layer"], object]) -> _Self:
        """Call `fn` on every sublayer, children first, and then on this layer."""
        for child in list(self.children()):
            child.apply(fn)
        fn(self)
        return self

    def astype(self: _Self, dtype: DType | str) -> _Self:
        """Convert the floating-point parameters and buffers, in place."""
        weights.convert([*self.parameters(), *self.buffers()], as_dtype(dtype))
        return self

    def to(self: _Self, device: Device = None, dtype: DType | str | None = None) -> _Self:
        """Move the parameters and buffers, or convert them, in place."""
        if device is not None:
            weights.move([*self.parameters(), *self.buffers()], device)
        return self if dtype is None else self.astype(dtype)

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        for found in self.parameters():
            found.clear_gradient(set_to_zero)
        if installed:
            notify("cleared", self.parameters())

    def extra_repr(self) -> str:
        """The settings to show between the brackets of `repr`."""
        return ""

    def __repr__(self) -> str:
        lines = [self.extra_repr(), *(f"({name}): {child!r}" for name, child in self._own(Layer))]
        body = "\n".join(lines).replace("\n", "\n  ") + ("\n" if lines[1:] else "")
        return f"{type(self).__name__}({body})"

    def _members(self) -> Mapping[str, object]:
        """Everything that the layer holds, by name. Containers add their items."""
        return vars(self)

    def _steps(self) -> Iterable[tuple[str, object]]:
        """The same, each by the source text that reaches it from this layer."""
        return [(f".{name}", member) for name, member in vars(self).items()]

    def _add(self, name: str, member: object, kind: type) -> None:
        if member is not None:
            require(kind, member, self)
        if hasattr(Layer, name):
            raise KeyError(f"{name!r} is a method of Layer, so it cannot name a {kind.__name__}.")
        setattr(self, name, member)

    def _own(self, kind: type[_Member]) -> list[tuple[str, _Member]]:
        return [(name, item) for name, item in self._members().items() if isinstance(item, kind)]

    def _walk(self, path: str, above: tuple[int, ...] = ()) -> Iterator[tuple[str, "Layer"]]:
        yield path, self
        above += (id(self),)
        for name, child in self._own(Layer):
            if id(child) not in above:
                yield from child._walk(_join(path, name), above)

    def _gather(
        self, kind: type[_Member], prefix: str, deep: bool
    ) -> Iterator[tuple[str, _Member]]:
        for path, layer in self._walk(prefix) if deep else [(prefix, self)]:
            for name, member in layer._own(kind):
                yield _join(path, name), member


def require(kind: type[_Member], member: object, holder: Layer) -> _Member:
    """`member`, once it is known to be something that `holder` can hold."""
    if not isinstance(member, kind):
        found = type(member).__name__
        found = f"the class {member.__name__}" if isinstance(member, type) else f"a {found}"
        raise TypeError(f"{type(holder).__name__} expected a {kind.__name__}, but got {found}.")
    return member


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _unique(named: Iterable[tuple[str, _Member]]) -> Iterator[tuple[str, _Member]]:
    seen = set()
    for name, member in named:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
