"""Reduces a tensor to a checksum and some random projections, where the tensor lives.

The projections are linear and the same everywhere, so the distance between two tensors'
projections estimates the distance between the tensors. They are a part of the file format.
"""

import base64
import hashlib
import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from sot_notebook.diagnosis.events import Array, LossScaled, Tensor
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.trace.fingerprint import POOLED, TWO_SIDED, Summary, projection_counts

_ROW = 256
"""A large tensor is read in rows of this length, whatever its shape."""
_ONES = np.ones(_ROW, np.float32)
_MASKED = -1e8
"""Masks are written as -inf, -1e9 or the lowest float, and all mean the same."""
_STAND_INS = -8.0, 11.0, 13.0
"""What a masked element, a NaN and an infinity count as, so that their places are compared."""
_SAFE_SQUARES = 1e-24, _MASKED**2
_UPPER = np.triu_indices(TWO_SIDED, 1)
FAINT = 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1


@lru_cache(maxsize=256)
def _table(length: int, columns: int, purpose: str, is_double: bool) -> Array:
    """A fixed random matrix with a mean square of 1. It comes from a hash, not a generator."""
    digest = hashlib.shake_128(f"{purpose} {columns}".encode()).digest(2 * length * columns)
    drawn = np.frombuffer(digest, "<i2").reshape(length, columns)
    # No number is near zero, so that no element goes unseen.
    numbers = (drawn / 32768 + np.where(drawn < 0, -0.5, 0.5)) * math.sqrt(12 / 13)
    if purpose == "small":  # Then a difference in one element is measured exactly.
        numbers /= np.sqrt(np.square(numbers).mean(1, keepdims=True))
    return np.asarray(numbers.astype(np.float32), np.float64 if is_double else np.float32)


def _by_column(xp: Any, flat: Any) -> Array:
    """The sums of some integers' columns when they are laid out in rows. That is one fast pass."""
    whole = len(flat) - len(flat) % _ROW
    if not whole:
        return _on_host(xp, flat)
    sums = flat[:whole].reshape(-1, _ROW).sum(0, dtype=flat.dtype)
    if whole < len(flat):
        sums[: len(flat) - whole] += flat[whole:]
    return _on_host(xp, sums)


def _on_host(xp: Any, small: Any) -> Array:
    return np.asarray(small if xp is np else small.tolist())


class _Values:
    """A tensor's elements as floats, with the module that computes on their device."""

    def __init__(self, reader: TensorReader, tensor: Tensor) -> None:
        self.xp, values = reader.on_device(tensor)
        xp = self.xp
        if values.dtype != xp.float32 and values.dtype != xp.float64:
            values = xp.asarray(values, dtype=xp.float32 if values.dtype == xp.bool else xp.float64)
        self.shape: tuple[int, ...] = tuple(values.shape)
        self.flat = values.ravel()
        self.is_double: bool = values.dtype == xp.float64
        # It goes first, since it is the quickest to bring the elements into the cache.
        self.squares = self._dot(self.flat, self.flat)
        words = self.flat.view(xp.int32)
        bits = _by_column(xp, words).astype("<i4", copy=False)
        # Two changes of sign leave a column's sum as it was, so the first row counts by itself too.
        first_row = _on_host(xp, words[:_ROW]).astype("<i4", copy=False)
        placed = zlib.crc32(bits.tobytes() + first_row.tobytes())
        self.checksum = f"{int(bits.sum()) & 0xFFFFFFFF:08x}{placed:08x}"
        self.nonfinite = 0
        if not _SAFE_SQUARES[0] < self.squares < _SAFE_SQUARES[1] and self.flat.any():
            self._make_finite()

    def times(self, matrix: Any, purpose: str, columns: int) -> Array:
        """The product of `matrix` and a table of random numbers, on the host."""
        table = _table(matrix.shape[1], columns, purpose, matrix.dtype == self.xp.float64)
        if self.xp is np:
            return np.asarray(matrix @ table)
        # Not a matmul, which autocast or TensorFloat-32 would round.
        moved = self.xp.asarray(table.T.copy(), device=matrix.device)
        return _on_host(self.xp, self.xp.stack([(matrix * each).sum(1) for each in moved], 1))

    def total(self) -> float:
        if self.xp is not np or len(self.flat) % _ROW:
            return float(self.flat.sum())
        return float((self.flat.reshape(-1, _ROW) @ _ONES).sum())  # It takes half the time.

    def _dot(self, left: Any, right: Any) -> Any:
        return (np.dot(left, right) if self.xp is np else (left * right).sum()).item()

    def _make_finite(self) -> None:
        """Replace what is not finite, and scale what float32 could not square."""
        xp, flat = self.xp, self.flat
        self.nonfinite = int((~xp.isfinite(flat)).sum())
        masked, nan, infinity = _STAND_INS
        flat = self.flat = xp.nan_to_num(
            xp.where(flat <= _MASKED, masked, flat), nan=nan, posinf=infinity
        )
        self.squares = self._dot(flat, flat)
        if not _SAFE_SQUARES[0] < self.squares < _SAFE_SQUARES[1]:
            flat = self.flat = xp.asarray(flat, dtype=xp.float64)
            self.squares = min(self._dot(flat, flat), 1e300)


@np.errstate(all="ignore")
def summarise(
    reader: TensorReader, tensor: Tensor, two_sided: bool = False, to_pool: bool = False
) -> Summary:
    """Reduce a tensor to its checksum, norm, sum, maximum and random projections.

    With `two_sided`, a matrix also gets the projections that can be transposed.

    With `to_pool`, the figures that `pooled` does not read are left out.
    """
    dtype = reader.layout(tensor)[1]
    values = _Values(reader, tensor)
    norm = math.sqrt(values.squares)
    start = dtype, values.shape, values.checksum, norm
    if not norm:
        return Summary(*start, 0.0, 0.0)
    sides = projections = ""
    if (two_sided or to_pool) and len(values.shape) == 2:
        right = values.times(values.flat.reshape(values.shape), "sides", TWO_SIDED)
        both = _table(len(right), TWO_SIDED, "sides", values.is_double).T @ right
        sides = _packed(both / (TWO_SIDED * norm), values.is_double)
    if not (to_pool and sides):
        projections = _packed(_projections(values) / norm, values.is_double)
    total = maximum = None
    if not to_pool:
        total, maximum = values.total(), float(values.flat.max())
    return Summary(*start, total, maximum, values.nonfinite, projections, sides)


@np.errstate(all="ignore")
def is_unchanged(reader: TensorReader, tensor: Tensor, summary: Summary) -> bool:
    """Whether a tensor that had this summary still has it, for half the cost of a new one."""
    values = _Values(reader, tensor)
    return (values.checksum, math.sqrt(values.squares)) == (summary.checksum, summary.norm)


def pooled(summaries: Sequence[Summary]) -> Summary | None:
    """One summary of many tensors, whatever their order and whichever matrices are transposed."""
    if not summaries:
        return None
    flat, square = np.zeros(POOLED), np.zeros((TWO_SIDED, TWO_SIDED))
    for summary in filter(attrgetter("norm"), summaries):
        if summary.two_sided:
            square += unpacked(summary.two_sided, TWO_SIDED**2, summary.norm).reshape(square.shape)
            continue
        count = math.prod(projection_counts(math.prod(summary.shape)))
        numbers = unpacked(summary.projections, count, summary.norm)
        flat += np.bincount(np.arange(count) % POOLED, numbers, POOLED)
    # The sum of a matrix and its transpose is the same for both.
    both = (square + square.T)[_UPPER]
    flat += np.bincount(np.arange(len(both)) % POOLED, both, POOLED)
    norm = math.hypot(*(summary.norm or 0.0 for summary in summaries))
    return Summary(
        summaries[0].dtype,
        (sum(math.prod(summary.shape) for summary in summaries),),
        f"{sum(int(summary.bit_sum, 16) for summary in summaries) & 0xFFFFFFFF:08x}",
        norm,
        nonfinite=sum(summary.nonfinite for summary in summaries),
        projections=_packed(flat / norm, False) if norm else "",
    )


def faint_shares(reader: TensorReader, gradient: Tensor, norm: float) -> tuple[float, ...]:
    """For each ratio in `FAINT`, the share of nonzero elements that far below the typical size."""
    xp, values = reader.on_device(gradient)
    sizes = abs(values.ravel())
    nonzero = int(xp.count_nonzero(sizes))
    if not nonzero:
        return ()
    typical, zeros = norm / math.sqrt(nonzero), len(sizes) - nonzero
    with np.errstate(all="ignore"):
        counts = [int(xp.count_nonzero(sizes <= limit * typical)) - zeros for limit in FAINT]
    return tuple(float(f"{count / nonzero:.2g}") for count in counts)


def loss_scale(reader: TensorReader, event: LossScaled) -> float:
    return (event.scale if isinstance(event.scale, int | float) else reader.norm(event.scale)) or 1


def divided(summary: Summary, scale: float) -> Summary:
    """The summary that a loss or a gradient would have without a loss scaler."""
    if scale == 1 or not summary.norm:
        return summary
    total, maximum = (it and it / scale for it in (summary.total, summary.maximum))
    return replace(summary, norm=summary.norm / scale, total=total, maximum=maximum)


def _projections(values: _Values) -> Array:
    """Project each block of the elements, scaled so that together they have the tensor's norm."""
    flat, size = values.flat, len(values.flat)
    blocks, each = projection_counts(size)
    if blocks == 1:
        return values.times(flat.reshape(1, size), "small", each) / math.sqrt(each)
    whole = size - size % _ROW
    rows = values.times(flat[:whole].reshape(-1, _ROW), "columns", each)
    if whole < size:
        rows = np.vstack([rows, values.times(flat[whole:].reshape(1, -1), "columns", each)])
    weights, first_rows = _row_weights(len(rows), blocks, each)
    return np.add.reduceat(rows * weights, first_rows)


@lru_cache(maxsize=64)
def _row_weights(rows: int, blocks: int, each: int) -> tuple[Array, Array]:
    """What each row's projections are multiplied by, and the row at which each block starts."""
    weights = _table.__wrapped__(rows, each, "rows", True) / math.sqrt(each)
    return weights, np.arange(blocks) * rows // blocks


def block_span(size: int, block: int) -> range:
    """The flat indices of the elements that one block of the projections stands for."""
    rows, blocks = math.ceil(size / _ROW), projection_counts(size)[0]
    return range(block * rows // blocks * _ROW, min((block + 1) * rows // blocks * _ROW, size))


def _packed(numbers: Array, is_double: bool) -> str:
    return base64.b64encode(numbers.astype("<f8" if is_double else "<f4").tobytes()).decode()


def unpacked(text: str, count: int, norm: float | None) -> Array:
    """The `count` projections in a summary's `text`, at their true scale."""
    packed = base64.b64decode(text)
    numbers = np.frombuffer(packed, f"<f{len(packed) // count}") if text else np.zeros(count)
    return np.asarray(np.multiply(numbers, norm or 0.0, dtype=float))
