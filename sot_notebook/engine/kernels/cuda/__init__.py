"""The GPU back end. Importing it imports numba, so the engine does that on first use of the GPU."""

from sot_notebook.engine.kernels.cuda import (  # noqa: F401  They fill the table.
    creation,
    indexing,
    labels,
    matmul,
    normalizing,
    ordering,
    reductions,
    views,
)
from sot_notebook.engine.kernels.cuda.copies import copy, download, filled, upload, write
from sot_notebook.engine.kernels.cuda.elementwise import launch, source
from sot_notebook.engine.kernels.cuda.runtime import is_available, synchronize
from sot_notebook.engine.kernels.cuda.summary import summarize
from sot_notebook.engine.kernels.cuda.table import run
from sot_notebook.engine.ops.dtypes import float32

__all__ = [
    "copy",
    "download",
    "filled",
    "launch",
    "run",
    "source",
    "start",
    "summarize",
    "synchronize",
    "upload",
    "write",
]


def start() -> None:
    """Runs one kernel, since a driver can be there while the compiler is missing or broken."""
    if not is_available():
        raise RuntimeError("no GPU was found.")
    download(filled((), 0, float32))
