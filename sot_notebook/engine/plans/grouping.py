"""Finds the runs of steps that one kernel can do, and puts all the steps in an order for that."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sot_notebook.engine.kernels import fusion, scalar
from sot_notebook.engine.kernels.fusion import Device, Fusion, FusionBuilder
from sot_notebook.engine.kernels.layouts import Layout
from sot_notebook.engine.ops.arithmetic import pow_, where
from sot_notebook.engine.ops.dtypes import bool_, float32
from sot_notebook.engine.ops.reductions import sum_
from sot_notebook.engine.ops.table import Shape
from sot_notebook.engine.plans import rewrites
from sot_notebook.engine.plans.steps import Step, Value

_MOST_STEPS = 48
_MOST_ARRAYS = 8
"""With more to read, LLVM no longer checks whether they overlap, and so does not vectorise."""
_POWERS = 2, 3
_REDUCTIONS = {
    sum_: fusion.ROW_SUM,
    rewrites.row_max: fusion.ROW_MAX,
    rewrites.row_squares: fusion.ROW_SQUARES,
    rewrites.piece_sums: fusion.PIECE_SUM,
}


@dataclass(frozen=True, slots=True)
class Launch:
    """A group as a kernel, with what to give it and what it gives."""

    fusion: Fusion
    arrays: tuple[Value, ...]
    numbers: tuple[float, ...]
    results: tuple[Value, ...]


class Group:
    """Steps that one kernel computes: elementwise ops and row reductions over one shape."""

    def __init__(self, over: Value) -> None:
        self.shape = over.shape
        self.device: Device = "cuda" if over.on_gpu else "cpu"
        self.steps: list[Step] = []
        self.reads: dict[Value, Layout] = {}
        self.makes: dict[Value, Layout] = {}
        self._column = *over.shape[:-1], 1
        self._is_by_row = False

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(self.reads)

    @property
    def name(self) -> str:
        names = [step.op.name for step in self.steps]
        return f"{len(names)} fused: {', '.join(dict.fromkeys(names))}"

    @property
    def is_worth_a_kernel(self) -> bool:
        """Whether a kernel would be faster than NumPy.

        One pass cannot be made fewer, but NumPy is slow to repeat a row or a column.
        """
        return len(self.steps) > 1 or self._is_by_row

    def take(self, step: Step) -> bool:
        """Add `step` if a kernel can do it along with the others."""
        layout = self._layout_made(step)
        if layout is None or len(self.steps) >= _MOST_STEPS:
            return False
        reads = {x: self._layout_read(x, step) for x in step.inputs}
        layouts = {layout, *reads.values()}
        is_by_row = self._is_by_row or bool(layouts & {Layout.ROW, Layout.COLUMN})
        if None in layouts or (is_by_row and Layout.PIECE in (layout, *self.makes.values())):
            return False
        new = {x: how for x, how in reads.items() if how and x not in self.makes}
        if len(self.reads | new) > _MOST_ARRAYS:
            return False
        self.steps.append(step)
        self.reads.update(new)
        self.makes[step.result], self._is_by_row = layout, is_by_row
        return True

    def _layout_made(self, step: Step) -> Layout | None:
        if step.result.on_gpu != (self.device == "cuda"):
            return None
        if step.op in _REDUCTIONS:
            is_piece = step.op is rewrites.piece_sums
            made = Layout.PIECE if is_piece else Layout.COLUMN
            return made if step.inputs[0].shape == self.shape else None
        if step.result.shape == self.shape:
            return Layout.FULL
        follows_a_reduction = not self.makes.keys().isdisjoint(step.inputs)
        return Layout.COLUMN if follows_a_reduction and step.result.shape == self._column else None

    def _layout_read(self, x: Value, step: Step) -> Layout | None:
        if x in self.makes:
            return self.makes[x] if x.shape in (self.shape, self._column) else None
        return x.layout_in(self.shape) if x.on_gpu == step.result.on_gpu else None

    def describe(self, results: Sequence[Value], spare: Iterable[Value]) -> Launch:
        """Describe the group's kernel. It may overwrite the `spare` inputs, which are then dead."""
        builder = FusionBuilder(self.device)
        values = {x: builder.input(x.dtype, layout) for x, layout in self.reads.items()}
        for step in self.steps:
            inputs = [values[x] for x in step.inputs]
            if step.op in _REDUCTIONS:
                values[step.result] = builder.reduce(_REDUCTIONS[step.op], *inputs)
            else:
                op, dtype = step.op.primitive, step.result.dtype
                values[step.result] = builder.apply(op, inputs, step.attrs, dtype)
        free = {x: values[x] for x in spare if x.shape == self.shape and x.is_dense}
        outputs = [(values[x], self.makes[x], _take_spare(free, x)) for x in results]
        return Launch(builder.finish(*outputs), self.inputs, tuple(builder.numbers), tuple(results))


def _take_spare(free: dict[Value, scalar.Value], result: Value) -> scalar.Value | None:
    fits = (x for x in free if (x.shape, x.dtype) == (result.shape, result.dtype))
    return free.pop(found) if (found := next(fits, None)) else None


def schedule(steps: Iterable[Step], smallest: float) -> Iterator[Step | Group]:
    """Steps in a new order, with those on at least `smallest` elements fused where they can be.

    One group is open at a time. A step that cannot join it goes before it if it can, and otherwise
    waits behind it, so that a bias's gradient, say, does not cut the group short.
    """
    group: Group | None = None
    waiting: dict[Value, Step] = {}
    for step in steps:
        over = _domain(step)
        if group and over and _is_next_to(step, group, waiting) and group.take(step):
            continue
        if over and over.size >= smallest and (started := Group(over)).take(step):
            yield from _closed(group, waiting)
            group, waiting = started, {}
        elif group and any(x in group.makes or x in waiting for x in step.inputs):
            waiting[step.result] = step
        else:
            yield step
    yield from _closed(group, waiting)


def _closed(group: Group | None, waiting: Mapping[Value, Step]) -> Iterator[Step | Group]:
    if group:
        yield group if group.is_worth_a_kernel else group.steps[0]
    yield from waiting.values()


def _is_next_to(step: Step, group: Group, waiting: Mapping[Value, Step]) -> bool:
    """Whether `step` may run right after the group's steps.

    Once steps are waiting, one that shares nothing with the group belongs to a later group.
    """
    if not waiting.keys().isdisjoint(step.inputs):
        return False
    return not waiting or any(x in group.makes or x in group.reads for x in step.inputs)


def _domain(step: Step) -> Value | None:
    """The value over whose elements a kernel would do `step`, if one would give the same bits."""
    op, result = step.op, step.result
    if op in _REDUCTIONS:
        (x,) = step.inputs
        axes: Shape = step.attrs.get("axes", (-1,))
        return x if op is rewrites.piece_sums or rewrites.has_fusable_rows(x, axes) else None
    if not (op.fuses and result.shape and result.size and result.is_dense):
        return None
    operands = step.inputs[op.primitive is where and step.inputs[0].dtype is bool_ :]
    dtype = operands[0].dtype
    if not dtype.is_plain or any(x.dtype is not dtype for x in operands):
        return None
    if any(type(number) not in (int, float) for number in step.attrs.values()):
        return None
    if op.primitive is pow_ and step.attrs["exponent"] not in _POWERS:
        return None
    return None if op.curve and dtype is not float32 and not result.on_gpu else result
