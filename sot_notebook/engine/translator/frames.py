"""Takes a machine's frames into a recording, and writes down the state that they are left in."""

from collections.abc import Iterator
from types import GeneratorType
from typing import Any

from sot_notebook.engine.interpreter import generators, primitives
from sot_notebook.engine.interpreter.bytecode import Instruction
from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.interpreter.machine import Machine
from sot_notebook.engine.translator.segment import MAY_VARY, Segment, display_template
from sot_notebook.engine.translator.variables import Stage, Variable, real_value

_UNBINDING = frozenset(("DELETE_FAST", "LOAD_FAST_AND_CLEAR"))
_STORES = "STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF"
_UNNAMED = "<value "


class Frames:
    """Turns the frames' locals and stacks into variables for a recording, and back afterwards."""

    def __init__(self, vm: Machine, segment: Segment) -> None:
        self.vm = vm
        self.segment = segment
        self.first = list(vm.frames)
        self._variables: dict[Frame, Variable] = {}
        self._first_locals: dict[Frame, list[Variable]] = {}
        self._maybe_unbound: set[Variable] = set()
        self._with_finalizers: dict[Variable, Frame | None] = {}
        """Objects that run code when they die; for a generator of ours, with its frame."""
        self._generators: dict[Variable, Frame] = {}
        for index, frame in enumerate(self.first):
            self._take(frame, f"f{index}")

    def _take(self, frame: Frame, name: str) -> None:
        program, derive = frame.program, self.segment.derive
        self._variables[frame] = Variable(frame, Stage.INPUT, name, (), name)
        self._variables[frame].inline = True
        frame.function = derive(frame.function, f"{name}.function", label=program.code.co_name)
        frame.function.typed = True
        if program.is_module:
            frame.names = derive(frame.names, f"{name}.names", label="globals()")
        lineno = program.sources[frame.pc - 1].lineno
        labels = {
            "locals": program.slots,
            "stack": [
                f"{_UNNAMED}{index + 1} on line {lineno}>" for index in range(len(frame.stack))
            ],
            "handled": ["<handled exception>"] * len(frame.handled),
        }
        for field in labels:
            values = getattr(frame, field)
            for index, (value, label) in enumerate(zip(values, labels[field], strict=False)):
                values[index] = derive(value, f"{name}.{field}[{index}]", label=label)
                if _is_mortal(value):
                    self._with_finalizers[values[index]] = None
        self._first_locals[frame] = list(frame.locals)

        parameters = program.code.co_argcount + program.code.co_kwonlyargcount
        unbinds = not _UNBINDING.isdisjoint(program.opnames)
        self._maybe_unbound.update(frame.locals if unbinds else frame.locals[parameters:])
        if "LOAD_FAST_AND_CLEAR" in program.opnames:
            self._maybe_unbound.update(frame.stack)
        if frame.stack and frame is self.first[-1]:
            # What a real call has just returned is new each time.
            frame.stack[-1].dynamic = True

    def name_what_is_stored(self, frame: Frame, instruction: Instruction) -> None:
        """A value that was on the stack before the segment takes the name that it is given."""
        if instruction.opname.startswith(_STORES):
            # From 3.13 one instruction can name two variables.
            names = (
                instruction.argval if type(instruction.argval) is tuple else [instruction.argval]
            )
            stored = names[: instruction.opname.count("STORE")]
            for name, variable in zip(stored, reversed(frame.stack), strict=False):
                if variable.label.startswith(_UNNAMED):
                    variable.label = name
                    if name in self.segment.history.varying and type(variable.value) in MAY_VARY:
                        variable.dynamic = True

    def resumable(self) -> Iterator[Frame]:
        yield from self.vm.frames
        yield from self._generators.values()

    def may_be_unbound(self, variable: Variable) -> bool:
        return variable.value is primitives.MISSING or variable in self._maybe_unbound

    def variable(self, frame: Frame) -> Variable:
        if frame not in self._variables:
            operands = self.segment.constant(frame.program), frame.function
            self._variables[frame] = self.segment.fresh(frame, "Frame({0}, {1}, [])", *operands)
        return self._variables[frame]

    def add_generator(self, generator: Variable, frame: Frame) -> None:
        self._generators[generator] = self._with_finalizers[generator] = frame

    def frame_of(self, generator: Variable) -> Frame | None:
        return self._generators.get(generator)

    def delays_a_finalizer(self) -> bool:
        """Whether the program has let go of an object that we keep from running its finalizer."""
        for variable, own in self._with_finalizers.items():
            if not variable.stored and (own is None or generators.needs_closing(own)):
                frames = self.resumable()
                held = (each for frame in frames for each in (*frame.locals, *frame.stack))
                if not any(variable is each or variable in (each.parts or ()) for each in held):
                    return True
        return False

    def write_state(self) -> None:
        """Add the effects that leave a replay's frames as these are now."""
        vm, segment = self.vm, self.segment
        chain = [self.variable(frame) for frame in vm.frames]
        for frame, variable in self._variables.items():
            if frame in vm.frames or frame.program.is_generator:
                self._write_frame(frame, variable)
        for generator, frame in self._generators.items():
            if generators.needs_closing(frame):
                segment.required.append(generator)
        if vm.frames != self.first:
            segment.effect((), f"vm.frames[:] = {display_template(list, len(chain))}", *chain)
        if not vm.frames:
            segment.effect((), "vm.outcome = {0}", vm.outcome)
            if vm.failed:
                segment.effect((), "vm.failed = True")

    def _write_frame(self, frame: Frame, variable: Variable) -> None:
        def write(template: str, *operands: Variable) -> None:
            self.segment.effect([variable], template, *operands, variable)

        def write_list(field: str) -> None:
            items = getattr(frame, field)
            write(f"{{{len(items)}}}.{field} = {display_template(list, len(items))}", *items)

        if frame.finished:
            write("vm.finish({0})")
            return
        first = self._first_locals.get(frame)
        if first is None:
            write_list("locals")
        for index, item in enumerate(frame.locals):
            if first is not None and item is not first[index]:
                write(f"{{1}}.locals[{index}] = {{0}}", item)
            if item.dynamic and type(item.value) in MAY_VARY:
                self.segment.history.varying.add(frame.program.slots[index])
        write_list("stack")
        if frame.handled or first is not None:
            write_list("handled")
        write(f"{{0}}.pc = {frame.pc}")
        if frame.program.is_generator:
            write(f"{{0}}.running = {frame.running}")

    def give_back(self) -> None:
        """Put real values back into every frame that can still run."""
        vm = self.vm
        for frame in {*vm.frames, *self._variables}:
            frame.convert(real_value)
        vm.outcome, vm.exceptions.in_flight = (
            real_value(vm.outcome),
            real_value(vm.exceptions.in_flight),
        )


def _is_mortal(value: Any) -> bool:
    kind = type(value)
    if kind is GeneratorType:
        return value.gi_frame is not None
    return primitives.class_attribute(kind, "__del__") is not primitives.MISSING
