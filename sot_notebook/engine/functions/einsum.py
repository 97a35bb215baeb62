"""Einstein summation, as batched matrix products taken from left to right."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.functions.matrices import diagonal, matmul

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[str]
    """One per axis. Axes under an ellipsis are numbered from its right end."""

    def size(self, label: str) -> int:
        return self.tensor.shape[self.labels.index(label)]

    def ordered(self, labels: Sequence[str]) -> Tensor:
        return self.tensor.transpose([self.labels.index(label) for label in labels])


@graph_op
def einsum(equation: str, *operands: Tensor) -> Tensor:
    try:
        terms, output = _parse(equation.replace(" ", ""), operands)
    except ValueError as error:
        given = ", ".join([repr(equation), *map(describe, operands)])
        raise ValueError(f"einsum({given}): {error}") from None
    result, *rest = map(_without_repeats, terms)
    for position, term in enumerate(rest, 1):
        needed = {*output, *(label for later in rest[position:] for label in later.labels)}
        result = _contract(result, term, needed)
    return _summed(result, output).ordered(output)


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[_Term], list[str]]:
    left, arrow, right = equation.partition("->")
    if len(left.split(",")) != len(operands):
        raise ValueError(f"the equation has {len(left.split(','))} operands")
    terms = []
    for text, operand in zip(left.split(","), operands, strict=True):
        labels = _labels(text, operand.ndim - len(text.replace("...", "")))
        if len(labels) != operand.ndim:
            raise ValueError(f"{text!r} does not fit {operand.ndim} axes")
        terms.append(_Term(operand, labels))
    counts = Counter(label for term in terms for label in term.labels)
    for label in counts:
        sizes = {
            n for x, labels in terms for n, own in zip(x.shape, labels, strict=True) if own == label
        }
        if len(sizes - {1}) > 1:
            raise ValueError(f"{label if label.isalpha() else '...'} has sizes {sorted(sizes)}")
    if not arrow:
        right = "..." + "".join(sorted(c for c, n in counts.items() if n == 1 and c.isalpha()))
    output = _labels(right, sum(label.isdigit() for label in counts))
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        raise ValueError("each output label must appear once, and in some operand")
    return terms, output


def _labels(text: str, under_ellipsis: int) -> list[str]:
    match = _TERM.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} must be letters with at most one ellipsis")
    numbered = map(str, range(under_ellipsis, 0, -1)) if match[2] else ()
    return [*match[1], *numbered, *match[3]]


def _without_repeats(term: _Term) -> _Term:
    for second, label in enumerate(term.labels):
        if (first := term.labels.index(label)) != second:
            others = [
                other for axis, other in enumerate(term.labels) if axis not in (first, second)
            ]
            return _without_repeats(
                _Term(diagonal(term.tensor, 0, first, second), [*others, label])
            )
    return term


def _summed(term: _Term, needed: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    total = term.tensor.sum(axes, term.tensor.dtype)
    return _Term(total, [label for label in term.labels if label in needed])


def _contract(x: _Term, y: _Term, needed: set[str]) -> _Term:
    # A label of size 1 on one side only is broadcast, so each side can sum it out alone.
    shared = [label for label in x.labels if label in y.labels]
    inner = [label for label in shared if label not in needed and x.size(label) == y.size(label)]
    batch = [label for label in shared if label in needed]
    x, y = _summed(x, {*needed, *inner}), _summed(y, {*needed, *inner})
    rows = [label for label in x.labels if label not in shared]
    columns = [label for label in y.labels if label not in shared]
    product = matmul(_as_matrices(x, batch, rows, inner), _as_matrices(y, batch, inner, columns))
    sizes = [*product.shape[:-2], *map(x.size, rows), *map(y.size, columns)]
    return _Term(product.reshape(sizes), batch + rows + columns)


def _as_matrices(term: _Term, batch: list[str], rows: list[str], columns: list[str]) -> Tensor:
    matrix = [math.prod(map(term.size, labels)) for labels in (rows, columns)]
    return term.ordered(batch + rows + columns).reshape([*map(term.size, batch), *matrix])
