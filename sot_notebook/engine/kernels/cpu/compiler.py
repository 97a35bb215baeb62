"""Compiles a kernel's source with numba, into LLVM code that needs nothing of numba's to run."""

import math
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from sot_notebook.engine.kernels.scalar import TYPE_NAMES

_SIGNATURE = types.void(types.CPointer(types.int64))
# numba's functions first take a place for their result and one for an exception. Ours has none.
_ENTRY = """
declare i32 @{symbol}_body({result}, {exception}, {task})
define void @{symbol}({task} %task) {{
  %unread = alloca i8*
  call i32 @{symbol}_body({result} %unread, {exception} null, {task} %task)
  ret void
}}
"""


def to_llvm(source: str, symbol: str) -> Any:
    """An optimised module in which the kernel is the C function `void symbol(int64_t *)`."""
    scope = dict(_NAMES)
    exec(compile(source, "<CPU kernel>", "exec"), scope)
    # Without fastmath, LLVM neither reorders nor merges operations, so each rounds as in NumPy.
    bare = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled = njit(_SIGNATURE, error_model="numpy", **bare)(scope["kernel"])
    module = binding.parse_assembly(compiled.inspect_llvm(_SIGNATURE.args))
    function = module.get_function(compiled.overloads[_SIGNATURE.args].fndesc.llvm_func_name)
    function.name = f"{symbol}_body"
    result, exception, task = (argument.type for argument in function.arguments)
    entry = _ENTRY.format(symbol=symbol, result=result, exception=exception, task=task)
    module.link_in(binding.parse_assembly(entry))
    # LLVM ends the process when it cannot find a symbol.
    for function in module.functions:
        if function.is_declaration and not function.name.startswith("llvm."):
            raise RuntimeError(f"the kernel would need {function.name}")
    return module


def elements(typing: Any, address: Any, element: Any) -> Any:
    """`elements(id(array), float32)` can be indexed, with no check."""
    result = types.CPointer(element.instance_type)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # What PyArray_DATA does. Asking for it in Python takes longer than a small kernel.
        field = builder.add(arguments[0], cgutils.intp_t(object.__basicsize__))
        return builder.load(builder.inttoptr(field, context.get_value_type(result).as_pointer()))

    return result(address, element), build


def use_widest_vectors(typing: Any) -> Any:
    """LLVM keeps to 256 bits unless asked, even where the processor has 512."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # llvmlite's own `add` knows no attribute that takes a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return types.void(), build


def scratch(typing: Any, element: Any, count: Any) -> Any:
    """`scratch(float32, 256)` is room for that many elements, on the stack."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_data_type(element.instance_type)
        room = cgutils.alloca_once(builder, kind, count.literal_value)
        room.align = 64
        return room

    return types.CPointer(element.instance_type)(element, count), build


def sqrt(typing: Any, value: Any) -> Any:
    """The instruction, where numba would call the C library."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        root = builder.module.declare_intrinsic("llvm.sqrt", [arguments[0].type])
        return builder.call(root, arguments)

    return value(value), build


def reinterpret(typing: Any, value: Any, kind: Any) -> Any:
    """`reinterpret(x, int32)` has the bits of `x`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(kind.instance_type))

    return kind.instance_type(value, kind), build


def numpy_map(typing: Any, loop: Any, source: Any, target: Any, count: Any) -> Any:
    """Run the loop of a function of one argument."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        step = source.dtype.bitwidth // 8
        _call_loop(builder, arguments[0], arguments[1:3], [step, step], [arguments[3]])
        return context.get_dummy_value()

    return types.void(loop, source, target, count), build


def numpy_reduce(typing: Any, loop: Any, terms: Any, count: Any, initial: Any) -> Any:
    """Run the loop of a function of two arguments as its `reduce` does."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total = cgutils.alloca_once_value(builder, arguments[3])
        steps = [0, terms.dtype.bitwidth // 8, 0]
        _call_loop(builder, arguments[0], [total, arguments[1], total], steps, [arguments[2]])
        return builder.load(total)

    return terms.dtype(loop, terms, count, terms.dtype), build


def numpy_squares(typing: Any, loop: Any, terms: Any, count: Any) -> Any:
    """Run the loop of `vecdot` on one vector and itself."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total = cgutils.alloca_once(builder, context.get_data_type(terms.dtype))
        step, sizes = terms.dtype.bitwidth // 8, [cgutils.intp_t(1), arguments[2]]
        operands = [arguments[1], arguments[1], total]
        _call_loop(builder, arguments[0], operands, [0, 0, 0, step, step], sizes)
        return builder.load(total)

    return terms.dtype(loop, terms, count), build


def _call_loop(builder: Any, address: Any, operands: Any, steps: list[int], sizes: Any) -> None:
    """`function(context, operands, sizes, steps, data)`, as NumPy's C API declares it."""
    opaque = cgutils.voidptr_t

    def in_memory(values: list[Any]) -> Any:
        stored = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, values))
        return builder.bitcast(stored, opaque)

    record = builder.inttoptr(address, ir.ArrayType(opaque, 3).as_pointer())
    function, context, data = cgutils.unpack_tuple(builder, builder.load(record), 3)
    arguments = (
        in_memory([builder.bitcast(operand, opaque) for operand in operands]),
        in_memory(sizes),
        in_memory([cgutils.intp_t(step) for step in steps]),
    )
    kind = ir.FunctionType(cgutils.int32_t, [opaque] * 5)
    builder.call(builder.bitcast(function, kind.as_pointer()), [context, *arguments, data])


_NAMES: dict[str, Any] = {
    "__name__": __name__,
    "math": math,
    **{name: getattr(types, name) for name in TYPE_NAMES},
    **{name: getattr(math, name) for name in ("isnan", "isinf", "isfinite", "copysign")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "rint")},
    **{
        each.__name__: intrinsic(prefer_literal=each is scratch)(each)
        for each in (
            use_widest_vectors,
            elements,
            scratch,
            sqrt,
            reinterpret,
            numpy_map,
            numpy_reduce,
            numpy_squares,
        )
    },
}
