"""A verdict on the engine's last backward failure, from what the engine noted at the time."""

from collections.abc import Sequence

from sot_notebook import diagnosis
from sot_notebook.diagnosis.names import running_frames
from sot_notebook.engine.autograd import failures
from sot_notebook.engine.autograd.sketches import Sketch
from sot_notebook.engine.nn.paths import outermost_first, sublayers
from sot_notebook.producers.engine.reader import Reader, leaf_label
from sot_notebook.support.frames import traceback_frames
from sot_notebook.support.layers import LayerPaths
from sot_notebook.trace.backward import Diagnosis


def post_mortem(error: BaseException | None, diagnoser: diagnosis.Diagnoser) -> Diagnosis | None:
    """Diagnose the last failure, if there was one. Nothing is run again.

    If `error` is that failure's exception, its frames help to name the parameters.
    """
    failure = failures.last
    if failure is None:
        return None
    frames = running_frames()
    if error is not None and failure.is_about(error):
        frames += traceback_frames(error)
    records: list[diagnosis.GradNode] = []
    atlas = LayerPaths(sublayers)
    for sketch in failure.graph:
        records.append(_record(sketch, records, atlas))

    diagnoser.note("Gradients were not observed: run the code under the magic to see them.")
    monitor = diagnoser.monitor(Reader())
    backward = monitor.backward_from([records[root] for root in failure.roots], failure.backward)
    for record in records[failure.failed + 1 :]:
        backward.ran(record)
    monitor.finished(backward, translate_failure(failure, records), frames=frames)
    return diagnoser.finish("post-mortem", failure.error)


def translate_failure(
    failure: failures.Failure, records: Sequence[diagnosis.GradNode]
) -> diagnosis.Failure:
    """`records` stand for the nodes of `failure.graph`."""
    node = records[failure.failed]
    return diagnosis.Failure(
        node=node,
        phase=failure.phase,
        error=failure.error,
        raised=failure.raised,
        mismatch=failure.mismatch,
        sender=next((record for record in records if node in record.next), None),
        stale=failure.stale,
        parameter=None if failure.parameter is None else records[failure.parameter],
        write=failure.written_by,
        freed=failure.freed_by,
    )


def _record(
    sketch: Sketch, earlier: Sequence[diagnosis.GradNode], atlas: LayerPaths
) -> diagnosis.GradNode:
    return diagnosis.GradNode(
        name=sketch.name,
        op=sketch.op,
        stack=sketch.stack,
        next=[earlier[index] for index in sketch.next],
        layer=atlas.path(outermost_first(sketch.layer_chain())),
        saved=sketch.saved,
        leaf=sketch.leaf,
        label=leaf_label(sketch.leaf()) if sketch.leaf else "",
    )
