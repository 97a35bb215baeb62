"""Walks over a layer's parameters, buffers and sublayers.

A walk is not inlined, which would guard every attribute of every sublayer. The guards make it
natively, and the code then reads its result like any list from before the segment.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.rules.data import concrete
from sot_notebook.engine.translator.rules.iteration import new_cursor
from sot_notebook.engine.translator.rules.table import family, methods
from sot_notebook.engine.translator.segment import call_template, render_label
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

_LISTS = methods(Layer, "parameters buffers sublayers")
_ITERATORS = methods(
    Layer, "children named_children named_parameters named_buffers named_sublayers"
)


@family(*_LISTS, *_ITERATORS, Layer.state_dict)
def walk(method: Any, rec: Recorder, layer: Variable, /, *args: Variable, **more: Variable) -> Any:
    check = partial(_check_unchanged, rec, method)
    check()
    _check_standard(rec, method, layer)
    found = rec.heap.list_record(_walked(rec, method, layer, args, more)).open()
    rec.graph.longest_walk = max(rec.graph.longest_walk, len(found))
    if method in _LISTS:
        return rec.heap.new_list(found)
    if method is Layer.state_dict:
        return rec.invoke(OrderedDict, rec.heap.new_list(found))
    # The real iterator is lazy, and would see a change that the loop makes to the model.
    return new_cursor(rec, method, iter(found), (layer, *args), more, check)


def _walked(
    rec: Recorder,
    method: Callable[..., Any],
    layer: Variable,
    args: tuple[Variable, ...],
    keywords: dict[str, Variable],
) -> Variable:
    values = [concrete(rec, each) for each in args]
    options = {name: concrete(rec, each) for name, each in keywords.items()}
    try:
        result = method(layer.value, *values, **options)
    except TypeError:
        raise Break(Reason.RAISES, f"{method.__qualname__}()") from None
    given = [rec.constant(each) for each in (*values, *options.values())]
    call = call_template("{0}", 1, 1 + len(given), keywords)
    if method is Layer.state_dict:
        result, call = result.items(), f"{call}.items()"
    shown = call_template(f"{{0}}.{method.__name__}", 1, len(given), keywords)
    label = render_label(shown, (layer, *given))
    operands = rec.constant(method), layer, *given
    walked = rec.segment.derive(list(result), f"list({call})", *operands, label=label)
    walked.typed = True
    return walked


def _check_unchanged(rec: Recorder, method: Callable[..., Any]) -> None:
    """Guards run before any of the segment's writes, and would miss those."""
    if rec.heap.has_set_attribute_of(Layer):
        raise Break(Reason.SET_UP, f"{method.__qualname__}()")


def _check_standard(rec: Recorder, method: Callable[..., Any], layer: Variable) -> None:
    """`parameters` calls `named_parameters`, and so on: an override is the user's code."""
    name = f"named_{method.__name__}"
    kind = rec.type_of(layer)
    inner = rec.heap.class_attribute(kind, name) if name in vars(Layer) else None
    overridden = inner is not None and rec.pin(inner) is not vars(Layer)[name]
    if overridden or layer.fresh or not issubclass(kind, Layer):
        raise Break(Reason.SET_UP, f"{method.__qualname__}()")
