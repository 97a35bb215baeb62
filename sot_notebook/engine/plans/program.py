"""Writes scheduled steps as one Python function on arrays, and compiles it with its kernels."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sot_notebook.engine.core.dispatch import compute_for
from sot_notebook.engine.kernels.compiling import kernel_for
from sot_notebook.engine.kernels.fusion import Device
from sot_notebook.engine.ops.table import QUIET, Array
from sot_notebook.engine.plans.grouping import Group
from sot_notebook.engine.plans.steps import Step, Unplannable, Value, owners

_WORTH_FREEING = 1 << 10


class Source(NamedTuple):
    """Generated code, as the Graph view lists it."""

    name: str
    device: Device
    text: str


class Program:
    """One generated Python function on arrays, with the kernels that it calls.

    `run(keys, *arrays)` takes the random draws' keys and an array for each input, and gives
    `results`.

    A kernel writes over an operand that nothing else needs, and every other array is dropped after
    its last use, so that the next result gets memory that is still in the cache.
    """

    def __init__(
        self,
        title: str,
        units: Sequence[Step | Group],
        inputs: Sequence[Value],
        results: Sequence[Value],
    ) -> None:
        self.kernels: list[Source] = []
        self._names = {value: f"x{number}" for number, value in enumerate(inputs)}
        self._scope: dict[str, Any] = {"asarray": np.asarray}
        self._owners = owners(unit for unit in units if isinstance(unit, Step))
        self._given = {*inputs}
        self._last_use = {x: at for at, unit in enumerate(units) for x in unit.inputs}
        self._last_use.update(dict.fromkeys(results, len(units)))
        self._last_use_of_memory: dict[Value, int] = {}
        for x, at in self._last_use.items():
            owner = self._owner(x)
            self._last_use_of_memory[owner] = max(at, self._last_use_of_memory.get(owner, at))

        header = f"def {title}({', '.join(['keys', *self._names.values()])}):"
        body = [line for at, unit in enumerate(units) for line in self._lines(at, unit)]
        body.append(f"return [{self._listed(results)}]")
        text = "\n    ".join([header, *body]) + "\n"
        on_gpu = any(value.on_gpu for value in self._names)
        name = f"{title} plan with kernels" if self.kernels else f"{title} plan"
        self.source = Source(name, "cuda" if on_gpu else "cpu", text)
        exec(compile(text, "<sot_notebook plan>", "exec"), self._scope)
        self._function: Callable[..., list[Array]] = self._scope.pop(title)

    def run(self, keys: Sequence[object], *arrays: Array) -> list[Array]:
        return QUIET.copy().run(self._function, keys, *arrays)

    def unshared(self, results: Sequence[Value]) -> list[bool]:
        """For each result, whether its memory is new, and no other result's."""
        counts = Counter(map(self._owner, results))
        return [counts[x] == 1 and x not in self._given for x in map(self._owner, results)]

    def _owner(self, value: Value) -> Value:
        return self._owners.get(value, value)

    def _listed(self, values: Collection[Value]) -> str:
        names = self._names
        return ", ".join(names.setdefault(value, f"v{len(names)}") for value in values)

    def _lines(self, at: int, unit: Step | Group) -> Iterator[str]:
        yield self._launch(at, unit) if isinstance(unit, Group) else self._call(at, unit)
        used_up = [x for x in dict.fromkeys(unit.inputs) if self._last_use[x] == at]
        if dead := [x for x in used_up if x.size >= _WORTH_FREEING and x not in self._given]:
            yield f"del {self._listed(dead)}"

    def _call(self, at: int, step: Step) -> str:
        compute, name = compute_for(step.op, step.route), f"{step.op.name}_{at}"
        arguments = [self._names[x] for x in step.inputs]
        attrs = dict(step.attrs)
        if step.draw is not None:
            del attrs["key"]
            arguments.append(f"key=keys[{step.draw}]")
        self._scope[name] = partial(compute, **attrs) if attrs else compute
        call = f"{name}({', '.join(arguments)})"
        if not step.result.shape and not step.result.on_gpu:
            call = f"asarray({call})"
        return f"{self._listed([step.result])} = {call}  # {step.result}"

    def _launch(self, at: int, group: Group) -> str:
        results = [x for x in group.makes if x in self._last_use]
        readers = Counter(map(self._owner, group.reads))
        spare = [
            x
            for x in group.reads
            if x not in self._owners and x not in self._given
            if self._last_use_of_memory[x] == at and readers[x] == 1
        ]
        launch = group.describe(results, spare)
        kernel = kernel_for(launch.fusion, group.device)
        if kernel is None:
            raise Unplannable("one of its kernels could not be compiled")
        self.kernels.append(Source(group.name, group.device, kernel.source))
        shapes = [x.shape for x in results]
        self._scope[f"kernel_{at}"] = partial(kernel.run, group.shape, shapes, launch.numbers)
        call = f"kernel_{at}({self._listed(launch.arrays)})"
        return f"[{self._listed(results)}] = {call}  # {group.name}"
