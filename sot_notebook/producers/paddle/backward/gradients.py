"""Follows one Paddle backward pass through the hooks that the forward pass left."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import paddle

from sot_notebook.diagnosis.check import place
from sot_notebook.diagnosis.events import GraphNode, NodeFailure, Port, Tensor, reachable
from sot_notebook.producers.autograd.arguments import tensors_in
from sot_notebook.producers.autograd.forward import UNREADABLE, ForwardReporter
from sot_notebook.producers.autograd.passes import CAPABILITY, PassStack, RunningPass
from sot_notebook.producers.autograd.reader import CallSite
from sot_notebook.producers.paddle.backward import error_text, failures, leaks
from sot_notebook.producers.paddle.backward.node_table import NodeEntry
from sot_notebook.producers.paddle.backward.reader import PaddleReader, following
from sot_notebook.support.errors import describe_error
from sot_notebook.support.frames import calling_stack, traceback_stack
from sot_notebook.support.graphs import breadth_first
from sot_notebook.support.patches import Function, Patches, Watching

# A post hook on a node that takes or gives a list of tensors crashes Paddle. These have none,
# nor do elementwise ops.
_SINGLE = {"matmul", "norm", "softmax", "log_softmax", "sum", "mean"}
_EVALUATED_RNN = (
    "In eval mode a recurrent layer keeps nothing for a backward pass: call train() on it first."
)


class PaddleGradients:
    """Reports each gradient that a node receives or sends, and which node failed."""

    def __init__(
        self,
        attachment: Patches,
        reader: PaddleReader,
        forward: ForwardReporter,
        passes: PassStack,
        remark: Callable[[str], None],
    ) -> None:
        self._attachment = attachment
        self._attempt: Function = functools.partial(attachment.attempt, CAPABILITY)
        self._reader = reader
        self._forward = forward
        self._passes = passes
        self._remark = remark
        self._returned = leaks.ReusedList()
        self._reshaped: GraphNode | None = None
        reader.on_gradient = self._on_gradient

    def backward(
        self, roots: Sequence[Tensor], gradients: Sequence[Tensor], retain: bool, *rest: object
    ) -> Watching:
        yield from self._follow(roots, gradients, (), retain)

    def grad(
        self,
        roots: Sequence[Tensor],
        asked: Sequence[Tensor],
        gradients: Sequence[Tensor],
        no_grad: object,
        retain: bool,
        *rest: object,
    ) -> Watching:
        yield from self._follow(roots, gradients, asked, retain)

    def custom_backward(self, context: object, *received: Tensor) -> Watching:
        running = self._passes.running
        node = running.node if running else None
        result, error = yield
        if running is None or node is None or not node.custom:
            return
        if isinstance(error, Exception):
            running.failure = running.failure or NodeFailure(
                node, "PyLayer", describe_error(error), traceback_stack(error)
            )
        elif (entry := self._reader.entries.of(node)) is not None:
            self._sent(entry, [*tensors_in(result, paddle.Tensor)], received)

    def wrap_registration(self, register: Function) -> Function:
        """Paddle turns a hook's exception into text, so it is caught on its way out of the hook."""

        def registering(tensor: Tensor, hook: Any) -> Any:
            port = self._attempt(self._hooking, tensor)
            if port is not None:
                watcher = functools.partial(self._user_hook, *port)
                watched = self._attachment.watched(_checked(hook), CAPABILITY, watcher)
                hook = self._reader.detachable.make(watched, afterwards=hook)
            return register(tensor, hook)

        return registering

    def _hooking(self, tensor: Tensor) -> Port | None:
        self._forward.hooking(tensor)
        self._reader.hooked[tensor] = True
        if (port := self._reader.port(tensor)) is not None:
            port[0].hooked_at = calling_stack()
        return port

    def _follow(
        self,
        roots: Sequence[Tensor],
        gradients: Sequence[Tensor] | None,
        asked: Sequence[Tensor],
        retain: bool,
    ) -> Watching:
        if not self._passes.follows_ops:
            yield from self._passes.unfollowed(roots)
            return
        results = [node for node in map(self._reader.node, asked) if node is not None]
        running = self._passes.start(roots, gradients or ())
        enabled = self._reader.grad_enabled()
        with ExitStack() as hooks:
            hooks.callback(self._passes.leave, running)
            hooks.callback(self._returned.clear)
            self._add_post_hooks(roots if self._passes.explains_faults and not asked else (), hooks)
            found, error = yield
        for tensor, gradient in zip(asked, found or (), strict=False):
            self._result(running, tensor, gradient)
        interrupted = error is not None and _interrupted_us(running, error)
        if isinstance(error, Exception) and running.failure is None and not interrupted:
            running.failure = failures.explain(self._reader, running, error, self._reshaped)
            if running.failure.node.op.name == "rnn" and "holds no memory" in running.failure.error:
                self._remark(_EVALUATED_RNN)
        for node in reachable(running.roots) if not retain and not asked else ():
            if (entry := self._reader.entries.of(node)) is not None:
                entry.release()
        self._reshaped = None
        self._passes.finish(running, error, results, retain)
        if interrupted:
            # A node switches gradients off while it runs, and an exception leaves them so.
            paddle.base.core._set_has_grad(enabled)
            raise KeyboardInterrupt from None

    def _result(self, running: RunningPass, tensor: Tensor, gradient: Tensor | None) -> None:
        port = self._reader.port(tensor)
        if port is not None and gradient is not None and self._reader.is_readable(gradient):
            self._reader.new_nodes([gradient], {}, CallSite(running.stack))
            if running.monitor.record.gradients.get(port[0]) is None:
                running.monitor.received(port[0], gradient, port[1])

    def _on_gradient(self, entry: NodeEntry, output: int, gradient: Tensor | None) -> None:
        """Our hook on each tensor."""
        if self._passes.running is not None:
            self._attempt(self._received, entry, output, gradient)

    def _received(self, entry: NodeEntry, output: int, gradient: Tensor | None) -> None:
        running, node = self._passes.running, entry.node
        if running is None:
            return
        if running.node is not node:
            running.enter(node, [*[None] * output, gradient if self._is_dense(gradient) else None])
            for made in (entry, *(inner for inner in entry.behind if not inner.hooked_outputs)):
                if len(made.node.next) > 1:
                    self._check_parameters(made)
        running.monitor.ran(node)
        if gradient is not None and self._reader.is_readable(gradient):
            running.monitor.received(node, gradient, output)
        elif gradient is not None and gradient._is_initialized():
            self._passes.note(UNREADABLE)

    def _check_parameters(self, entry: NodeEntry) -> None:
        stale = failures.updated_unnoticed(self._reader, entry)
        if stale is not None:
            self._remark(
                f"A parameter used at {place(entry.node.stack)} was updated at "
                f"{place(stale)}, before that call's backward pass. Paddle raises no "
                "error for this, and computes the gradient with the new values."
            )

    def _user_hook(self, node: GraphNode, output: int, gradient: Tensor) -> Watching:
        running = self._passes.running
        with self._forward.hidden():
            result, error = yield
        if running is None:
            return
        if error is not None:
            running.failure = running.failure or NodeFailure(
                node, "hook", describe_error(error), traceback_stack(error)
            )
            return
        result = gradient if result is None else result
        if isinstance(result, paddle.Tensor) and self._reader.is_readable(result):
            running.monitor.hooked(node, result, output)
            if result.shape != gradient.shape:
                self._reshaped = node
                self._remark(
                    f"A hook on {node.name} from {place(node.stack)} replaced a gradient "
                    f"of shape {[*gradient.shape]} with one of shape {[*result.shape]}."
                )

    def _add_post_hooks(self, roots: Sequence[Tensor], hooks: ExitStack) -> None:
        """They show which of a tensor's uses sent which gradient.

        Paddle aborts if it drops one while it has let go of the interpreter lock. So each lasts
        for one pass, in which its node is kept alive, and `grad()`, which copies nodes, gets none.
        """
        for native in breadth_first([*filter(None, map(leaks.grad_fn, roots))], following):
            entry = self._reader.entries.of_native(native)
            if entry is None or not entry.hooked_outputs or entry.node.custom:
                continue
            name, roles = entry.node.op
            is_safe = name in _SINGLE or ("elementwise" in roles and name != "full")
            if is_safe and hasattr(native, "_register_post_hook"):
                handle = native._register_post_hook(functools.partial(self._after, entry))
                hooks.callback(lambda handle, _: handle.remove(), handle, native)

    def _after(
        self, entry: NodeEntry, produced: tuple[Tensor, ...], received: Sequence[Tensor]
    ) -> list[Tensor]:
        self._attempt(self._sent, entry, produced, received)
        return self._returned.holding(produced)

    def _sent(
        self, entry: NodeEntry, produced: Sequence[Tensor], received: Sequence[Tensor]
    ) -> None:
        running = self._passes.running
        if running is None:
            return
        # A derivative may write its result over the gradient that it was given.
        is_bad = entry.node in running.monitor.nonfinite
        given = [
            g if self._is_dense(g) and (is_bad or not _reused(g, produced)) else None
            for g in received
        ]
        if not entry.node.custom:  # Paddle has yet to check what a PyLayer returns.
            running.stage = "between"
        # A slot that needs no gradient is left empty. If one is not, the rest cannot be matched.
        gradients = [gradient for gradient in produced if self._is_dense(gradient)]
        if len(gradients) == len(entry.targets):
            for target, gradient in zip(entry.targets, gradients, strict=True):
                running.monitor.sent(entry.node, given, target, gradient)

    def _is_dense(self, gradient: object) -> bool:
        return isinstance(gradient, paddle.Tensor) and self._reader.is_readable(gradient)


def _reused(gradient: Tensor, produced: Sequence[Tensor]) -> bool:
    return any(other._is_shared_buffer_with(gradient) for other in produced if other.is_dense())


def _checked(hook: Function) -> Function:
    def checked(gradient: Tensor) -> Tensor | None:
        result = hook(gradient)
        if result is not None and not isinstance(result, paddle.Tensor):
            # Given this, Paddle would crash the process.
            raise TypeError(f"a hook must return a Tensor or None, not {type(result).__name__}")
        return result

    return checked


def _interrupted_us(running: RunningPass, error: BaseException) -> bool:
    """Paddle would have finished the pass and then raised, had no hook of ours been running."""
    flattened = error_text.flattened(error_text.text_of(error)) or ""
    return running.failure is None and flattened.startswith("KeyboardInterrupt")
