"""Tells which backward pass a thread is working for.

PyTorch runs a pass's CPU nodes in the thread that asked for it, and each device's nodes in a thread
of that device's, which serves every pass. So a pass is known by the number of its graph task.
"""

from collections.abc import Callable

import torch

from sot_notebook.diagnosis.events import GraphNode
from sot_notebook.diagnosis.monitor import Monitor
from sot_notebook.producers.autograd.passes import PassStack, RunningPass
from sot_notebook.producers.autograd.reader import FrameworkReader


class TorchPasses(PassStack):
    """The running passes of all observed threads."""

    def __init__(self, reader: FrameworkReader, monitor: Monitor, note: Callable[[str], None]):
        super().__init__(reader, monitor, note)
        self._by_task: dict[int, RunningPass] = {}

    @property
    def running(self) -> RunningPass | None:
        return self._by_task.get(torch._C._current_graph_task_id())

    def reaching(self, node: GraphNode) -> RunningPass | None:
        """The pass that is about to run `node`. Its task is known once a root has been reached."""
        task = torch._C._current_graph_task_id()
        if task not in self._by_task:
            new = (it for it in reversed(self._open) if it not in self._by_task.values())
            if (running := next((it for it in new if node in it.roots), None)) is None:
                return None
            self._by_task[task] = running
        return self._by_task[task]

    def leave(self, running: RunningPass) -> None:
        super().leave(running)
        self._by_task = {task: it for task, it in self._by_task.items() if it is not running}
