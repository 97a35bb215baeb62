"""Extends a diagnosis to the threads that the observed code starts or gives work to."""

from concurrent.futures import thread as executors
from functools import update_wrapper
from typing import Any

from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.torch.backward.mode import FunctionMode
from sot_notebook.producers.torch.backward.reader import TorchReader
from sot_notebook.support.frames import RawStack, calling_stack
from sot_notebook.support.patches import Function, Watching
from sot_notebook.support.weak import WeakIdentityMap

_CAPABILITY = "Other threads"
_TASK = "concurrent.futures.thread:_WorkItem"


class Threads:
    """Observes a new thread until it ends, and a pool's thread for the length of one task."""

    def __init__(self, attachment: Attachment, reader: TorchReader, mode: FunctionMode) -> None:
        self._attachment = attachment
        self._reader = reader
        self._mode = mode
        self._started_at: WeakIdentityMap[RawStack] = WeakIdentityMap()
        """By thread or task, until it runs."""

    def attach(self) -> None:
        watch, replace = self._attachment.watch, self._attachment.replace
        watch("threading:Thread.start", _CAPABILITY, self._starting)
        replace("threading:Thread._bootstrap_inner", _CAPABILITY, self._joining)
        watch(f"{_TASK}.__init__", _CAPABILITY, self._starting)
        replace(f"{_TASK}.run", _CAPABILITY, self._joining)

    def _starting(self, work: object, *args: object, **kwargs: object) -> Watching:
        is_pools = vars(work).get("_target") is executors._worker
        if self._mode.is_on() and not is_pools:
            self._started_at[work] = calling_stack()
        yield

    def _joining(self, run: Function) -> Function:
        observed = self._attachment.watched(run, _CAPABILITY, self._running)

        def joined(work: object, *args: Any) -> Any:
            if work not in self._started_at:
                return run(work, *args)
            with self._attachment.including_this_thread():
                return observed(work, *args)

        return update_wrapper(joined, run)

    def _running(self, work: object, *args: object) -> Watching:
        with self._reader.in_thread(self._started_at.get(work) or []), self._mode.switched(True):
            self._started_at.discard(work)
            yield
