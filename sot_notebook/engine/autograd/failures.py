"""What is said and remembered when a GradNode raises, whether or not anyone was observing."""

from collections.abc import Sequence
from dataclasses import dataclass

from sot_notebook.engine.autograd.sketches import Sketch, sketch
from sot_notebook.engine.core.events import installed, notify
from sot_notebook.engine.core.nodes import AccumulationNode, GradNode, Mismatch, Phase, reachable
from sot_notebook.engine.core.state import flags_in_force
from sot_notebook.engine.core.tensor import Storage, describe
from sot_notebook.support.errors import describe_error
from sot_notebook.support.frames import RawStack, traceback_stack
from sot_notebook.trace.stacks import resolve, user_line


@dataclass(frozen=True, slots=True)
class Failure:
    """Enough for a post-mortem after the graph has gone. It holds no tensor, layer or frame."""

    graph: tuple[Sketch, ...]
    """In forward order. The pass went through it from the end, as far as `failed`."""
    roots: tuple[int, ...]
    failed: int
    phase: Phase
    error: str
    """Like `KeyError('k')`."""
    raised: RawStack
    """The frames between the backward pass and the raise."""
    mismatch: Mismatch
    backward: RawStack
    stale: str
    """The name of the saved tensor that was overwritten."""
    parameter: int | None
    """The leaf of that tensor, if it is one."""
    written_by: RawStack | None
    freed_by: RawStack | None
    note: str
    """Added to the exception. Exceptions cannot be held weakly, so it also identifies that."""

    def is_about(self, error: BaseException) -> bool:
        return any(note is self.note for note in getattr(error, "__notes__", ()))


last: Failure | None = None


def record(
    roots: Sequence[GradNode], stack: RawStack, node: GradNode, phase: Phase, error: Exception
) -> None:
    """Note that `node` raised, in the pass that was started from `roots` at `stack`."""
    global last
    # With a backward pass inside a hook or PyLayer, the innermost node is the one to blame.
    if last is not None and last.is_about(error) and _is_inside(last.backward, stack):
        return
    stale = stale_tensor(node) if phase == "stale" else None
    nodes = reachable(roots)
    leaf = node.saved()[stale[0]].grad_fn if stale else None
    last = Failure(
        graph=sketch(nodes),
        roots=tuple(map(nodes.index, roots)),
        failed=nodes.index(node),
        phase=phase,
        error=describe_error(error),
        raised=traceback_stack(error),
        mismatch=node.mismatch,
        backward=stack,
        stale=stale[0] if stale else "",
        parameter=nodes.index(leaf)
        if isinstance(leaf, AccumulationNode) and leaf in nodes
        else None,
        written_by=stale[1].written_by if stale else None,
        freed_by=node.freed_by if phase == "freed" else None,
        note=_note(node),
    )
    node.mismatch = ""
    # What add_note does, which Python 3.10 lacks. A frozen exception refuses setattr.
    vars(error).setdefault("__notes__", []).append(last.note)
    if installed:
        notify("failed", last, error)


def _is_inside(inner: RawStack, outer: RawStack) -> bool:
    return len(inner) > len(outer)


def stale_tensor(node: GradNode) -> tuple[str, Storage] | None:
    """The name and storage of a saved tensor that was written after it was saved."""
    for name, tensor in node.saved().items():
        if tensor._storage is not None and tensor._storage.written_at > node.sequence:
            return name, tensor._storage
    return None


def stale_error(node: GradNode) -> RuntimeError:
    stale = stale_tensor(node)
    assert stale is not None
    name, storage = stale
    return RuntimeError(
        f"{node.name()} needs its saved tensor {name!r} ({describe(node.saved()[name])}), "
        f"which was changed in place{_at(storage.written_by)}"
    )


def freed_error(node: GradNode) -> RuntimeError:
    assert node.freed_by is not None
    return RuntimeError(
        f"{node.name()} was freed by an earlier backward pass{_at(node.freed_by)}. Pass "
        "retain_graph=True to that call, or detach() what is carried from one step to the next"
    )


def _at(stack: RawStack) -> str:
    location = user_line(resolve(stack))
    if location is None:
        return ""
    return f" at {location} (`{location.line}`)" if location.line else f" at {location}"


def format_stack(stack: RawStack) -> str:
    """The user's frames as a traceback shows them, outermost first."""
    return "".join(
        f'  File "{at.filename if at.cell is None else at.label}", line {at.lineno}, '
        f"in {at.function}\n    {at.line}\n"
        for at in resolve(stack)
    )


def _note(node: GradNode) -> str:
    ending = f"[GradNode < {node.name()} > error]"
    if flags_in_force["call_stack_level"] >= 3:
        frames = format_stack(node.stack)
        return f"Forward Traceback (most recent call last):\n{frames}{ending}"
    where = _at(node.stack)
    return f"{ending} It was recorded{where}" if where else ending
