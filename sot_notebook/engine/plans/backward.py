"""A plan's backward pass, lowered for one set of incoming gradients."""

from collections.abc import Mapping, Sequence

from sot_notebook.engine.autograd.passes import Backward
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.creation import Key
from sot_notebook.engine.ops.table import Array
from sot_notebook.engine.plans.forward import Forward
from sot_notebook.engine.plans.grouping import schedule
from sot_notebook.engine.plans.program import Program
from sot_notebook.engine.plans.replaying import replay
from sot_notebook.engine.plans.steps import Value, needed
from sot_notebook.engine.plans.tracing import Tracer, stand_in


class BackwardPlan:
    """The generated code for a plan's backward pass.

    Its program takes the forward plan's inputs, what that kept, and then the gradients.
    """

    def __init__(
        self,
        forward: Forward,
        arrays: Sequence[Array],
        keys: Sequence[Key],
        wants_gradient: Sequence[bool],
        gradients: Mapping[Value, Tensor],
    ) -> None:
        """Trace the backward pass on stand-ins, and lower it.

        `gradients` holds those of outputs, and those that inputs already have from elsewhere.

        The latter are added to inside the plan, in the order that the ops would add to them.
        """
        tracer = Tracer()
        for value, array, wants in zip(forward.inputs, arrays, wants_gradient, strict=False):
            tracer.add(stand_in(array, wants), value)
        for source in forward.sources:
            tracer.add(replay(source, tracer.tensors, keys), source.step.result)
        seeds = [stand_in(gradient._array) for gradient in gradients.values()]
        given = [*forward.inputs, *forward.kept, *map(tracer.add, seeds)]
        roots = [tracer.tensors[x] for x in gradients]
        tracer.watch(Backward(roots, [], retain_graph=True).run, seeds)

        nodes = [tracer.tensors[source.step.result].grad_fn for source in forward.sources]
        self.visited = frozenset(at for at, node in enumerate(nodes) if node in tracer.received)
        """The positions of the source ops whose derivatives it runs."""
        results: dict[int, Value] = {}
        for at, value in enumerate(forward.inputs):
            sink = tracer.tensors[value].grad_fn
            if sink in tracer.received and (gradient := tracer.received[sink][0]) is not None:
                results[at] = tracer.value(gradient)
        self.program = _lower(forward, tracer, given, list(results.values()))
        unshared = self.program.unshared(list(results.values()))
        self.results = list(zip(results, unshared, strict=True))
        """For each gradient, the position of its input, and whether a leaf may keep its array."""
        incoming = [gradient._array for gradient in gradients.values()]
        tracer.confirm(list(results.values()), self.program.run(keys, *arrays, *incoming))


def _lower(
    forward: Forward, tracer: Tracer, given: Sequence[Value], results: Sequence[Value]
) -> Program:
    steps = forward.rewriter.fork().rewrite(tracer.steps)
    everything = [*forward.steps, *steps]
    live = {step.result for step in needed(everything, results, {*given})}
    # In the traced order, with what the forward plan did not keep computed just before its use.
    in_order = [step.result for step in steps if step.result in live]
    units = list(schedule(needed(everything, [*in_order, *results], {*given}), forward.smallest))
    return Program("backward", units, given, results)
