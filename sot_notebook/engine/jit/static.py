"""`to_static`, and the two ways to switch it off."""

import functools
import weakref
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar, overload

from sot_notebook.engine.interpreter import tracebacks
from sot_notebook.engine.interpreter.frame import frame_for_call
from sot_notebook.engine.interpreter.program import program_for
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.translator import driver, marks, polyfills, stops
from sot_notebook.engine.translator.cache import Cache
from sot_notebook.engine.translator.reasons import Reason
from sot_notebook.engine.translator.reporter import report_wrapped

_Target = TypeVar("_Target", bound=Callable[..., Any])

# So that wrapping the same function again finds its translations.
_caches: weakref.WeakKeyDictionary[FunctionType, Cache] = weakref.WeakKeyDictionary()
_is_enabled = True


@overload
def to_static(
    function: _Target,
    input_spec: object = ...,
    build_strategy: object = ...,
    backend: object = ...,
    *,
    full_graph: bool = ...,
) -> _Target: ...
@overload
def to_static(
    function: None = ...,
    input_spec: object = ...,
    build_strategy: object = ...,
    backend: object = ...,
    *,
    full_graph: bool = ...,
) -> Callable[[_Target], _Target]: ...
def to_static(
    function: Any = None,
    input_spec: object = None,
    build_strategy: object = None,
    backend: object = None,
    *,
    full_graph: bool = False,
) -> Any:
    """Translate a function, or a layer's `forward`, on its first call and whenever a guard fails.

    A layer is changed in place and returned. With `full_graph`, a break or a fallback is an error.
    `input_spec`, `build_strategy` and `backend` steer Paddle's compiler, and change nothing here.
    """
    if function is None:
        return functools.partial(to_static, full_graph=full_graph)
    if isinstance(function, Layer):
        function.forward = to_static(function.forward, full_graph=full_graph)  # type: ignore[method-assign]
        return function
    if isinstance(function, FunctionType):
        function = _unwrapped(function)
        return _translated(function, _caches.setdefault(function, Cache()), full_graph)
    # Each instance gets its own cache, or the layers of one class would fill it between them.
    if isinstance(function, MethodType) and isinstance(function.__func__, FunctionType):
        method = _translated(_unwrapped(function.__func__), Cache(), full_graph)
        return MethodType(method, function.__self__)
    if not callable(function):
        raise TypeError(f"to_static takes a function or a Layer, not {type(function).__name__}")
    return MethodType(_translated(polyfills.call_target, Cache(), full_graph), function)


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, every `to_static` function runs as plain Python, in the whole process."""
    global _is_enabled
    if not isinstance(enable_to_static_bool, bool):
        raise TypeError(f"enable_to_static takes True or False, not {enable_to_static_bool!r}")
    _is_enabled = enable_to_static_bool


def not_to_static(func: Any = None) -> Any:
    """Make translated code call a function eagerly."""
    if func is None:
        return not_to_static

    @functools.wraps(func)
    @marks.marked(marks.NOT_STATIC)
    def eagerly(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    return eagerly


def _unwrapped(function: Any) -> Any:
    return function.__wrapped__ if marks.is_marked(function.__code__, marks.STATIC) else function


def _translated(function: Any, cache: Cache, full_graph: bool) -> Callable[..., Any]:
    program = None
    report_wrapped(function.__code__)

    @functools.wraps(function)
    @marks.marked(marks.STATIC)
    def translated(*args: Any, **kwargs: Any) -> Any:
        nonlocal program
        try:
            if program is None or program.code is not function.__code__:
                program = program_for(function.__code__)
            if not _is_enabled:
                stops.report_native(program, Reason.SWITCHED_OFF, ((program, program.sources[0]),))
            elif program in cache.handed_over and not full_graph:
                stops.report_native(program, Reason.BREAK_IN_LOOP, cache.handed_over[program])
            elif not stops.runs_natively(program, full_graph):
                frame = frame_for_call(program, function, args, kwargs)
                if frame is not None:
                    return driver.run(frame, cache, full_graph)
            return function(*args, **kwargs)
        except BaseException as error:
            tracebacks.drop_own_entries(error, _MACHINERY)
            raise

    return translated


_MACHINERY = __file__, driver.__file__, stops.__file__
