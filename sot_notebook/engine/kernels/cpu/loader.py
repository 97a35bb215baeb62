"""Turns a kernel's source into a function, from the disk if it is there. That needs no numba."""

import ctypes
import hashlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from sot_notebook.engine.kernels.cpu import store

# A call through ctypes releases the GIL.
_Function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_lock = threading.Lock()
_engines: list[Any] = []
"""They own the machine code."""


@cache
def load(source: str) -> Callable[[bytes], None]:
    with _lock:
        symbol = "kernel_" + hashlib.sha256((_toolchain() + source).encode()).hexdigest()[:32]
        code = store.read(symbol)
        if code is None:
            from sot_notebook.engine.kernels.cpu.compiler import to_llvm

            code = _machine().emit_object(to_llvm(source, symbol))
            store.write(symbol, code)
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
        return _Function(engine.get_function_address(symbol))


@cache
def _toolchain() -> str:
    """Everything besides its source that decides a kernel's machine code."""
    compiler = Path(__file__).with_name("compiler.py").read_text(encoding="utf-8")
    return repr((compiler, llvmlite.__version__, object.__basicsize__, _processor()))


@cache
def _processor() -> tuple[str, str, str]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


def _machine() -> Any:
    triple, name, features = _processor()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)
