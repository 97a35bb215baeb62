"""The version-independent steps that instructions are lowered to.

An action makes at most one call, and pops its operands only when that call has been accepted.
So a machine can stop before any action and go on under other semantics.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.interpreter.machine import ENTERED, Machine, Raised
from sot_notebook.engine.interpreter.primitives import MISSING

Action: TypeAlias = Callable[[Machine, Frame], None]


def nothing(vm: Machine, frame: Frame) -> None:
    pass


def push(value: Any) -> Action:
    return lambda vm, frame: frame.stack.append(vm.semantics.constant(value))


def push_function(vm: Machine, frame: Frame) -> None:
    frame.stack.append(frame.function)


def push_names(vm: Machine, frame: Frame) -> None:
    frame.stack.append(frame.names)


def pop(vm: Machine, frame: Frame) -> None:
    frame.stack.pop()


def copy(depth: int) -> Action:
    return lambda vm, frame: frame.stack.append(frame.stack[-depth])


def swap(depth: int) -> Action:
    def action(vm: Machine, frame: Frame) -> None:
        stack = frame.stack
        stack[-1], stack[-depth] = stack[-depth], stack[-1]

    return action


def bury(depth: int) -> Action:
    """Move the top value down, to be number `depth` from the top."""
    return lambda vm, frame: frame.stack.insert(len(frame.stack) - depth, frame.stack.pop())


def spread(vm: Machine, frame: Frame) -> None:
    """Replace a tuple with its items, the first on top."""
    frame.stack += reversed(vm.semantics.items(frame.stack.pop()))


def push_slot(index: int) -> Action:
    """Push a local as it is: a value, a cell or MISSING."""
    return lambda vm, frame: frame.stack.append(frame.locals[index])


def load_local(index: int) -> Action:
    def action(vm: Machine, frame: Frame) -> None:
        value = frame.locals[index]
        if vm.semantics.is_missing(value):
            name = vm.semantics.constant(frame.program.slots[index])
            vm.semantics.apply(vm, primitives.raise_unbound_local, [name])
        frame.stack.append(value)

    return action


def store_local(index: int) -> Action:
    def action(vm: Machine, frame: Frame) -> None:
        frame.locals[index] = frame.stack.pop()

    return action


def apply(primitive: Callable[..., Any], count: int) -> Action:
    """Replace the top `count` values with `primitive(*values)`."""

    def action(vm: Machine, frame: Frame) -> None:
        base = len(frame.stack) - count
        _settle(frame, base, vm.semantics.apply(vm, primitive, frame.stack[base:]))

    return action


def next_item(depth: int) -> Action:
    """Push the next item of the iterator that is number `depth` from the top, or MISSING."""

    def action(vm: Machine, frame: Frame) -> None:
        semantics, stack = vm.semantics, frame.stack
        item = semantics.apply(vm, next, (stack[-depth], semantics.constant(MISSING)))
        if item is not ENTERED:
            stack.append(item)

    return action


def call(count: int, keywords: tuple[str, ...] = (), self_slot: bool = False) -> Action:
    """Call the lowest of the top `count` values with the rest.

    With `self_slot`, either of the lowest two may be empty.
    """

    def action(vm: Machine, frame: Frame) -> None:
        semantics, base = vm.semantics, len(frame.stack) - count
        callee, *args = frame.stack[base:]
        if self_slot and semantics.peek(callee) is MISSING:
            callee = args.pop(0)
        elif self_slot and semantics.peek(args[0]) is MISSING:
            del args[0]
        kwargs = {}
        if keywords:
            kwargs = dict(zip(keywords, args[-len(keywords) :], strict=True))
            del args[-len(keywords) :]
        elif not args and semantics.peek(callee) is super and _is_method(frame):
            _settle(frame, base, _call_super(vm, frame, callee))
            return
        _settle(frame, base, semantics.call(vm, callee, args, kwargs))

    return action


def call_unpacked(count: int) -> Action:
    """Like `call`, where the values after the callee are `*args` and perhaps `**kwargs`."""

    def action(vm: Machine, frame: Frame) -> None:
        semantics, base = vm.semantics, len(frame.stack) - count
        callee, args, *kwargs = (v for v in frame.stack[base:] if semantics.peek(v) is not MISSING)
        result = semantics.call_unpacked(vm, callee, args, kwargs[0] if kwargs else None)
        _settle(frame, base, result)

    return action


def jump(target: int) -> Action:
    def action(vm: Machine, frame: Frame) -> None:
        frame.pc = frame.program.entries[target]

    return action


def jump_if(wanted: bool, target: int, *first: Action) -> Action:
    """Pop a bool. If it is `wanted`, run the `first` actions, which make no call, and jump."""

    def action(vm: Machine, frame: Frame) -> None:
        if vm.semantics.decide(frame.stack.pop()) is wanted:
            for each in first:
                each(vm, frame)
            frame.pc = frame.program.entries[target]

    return action


def jump_if_missing(target: int, drop: int) -> Action:
    """If the top value is MISSING, drop some values and jump."""

    def action(vm: Machine, frame: Frame) -> None:
        if vm.semantics.peek(frame.stack[-1]) is MISSING:
            del frame.stack[len(frame.stack) - drop :]
            frame.pc = frame.program.entries[target]

    return action


def return_value(vm: Machine, frame: Frame) -> None:
    value = frame.stack[-1]
    vm.leave(vm.pair(True, value) if frame.program.is_generator else value)
    vm.finish(frame)


def return_generator(vm: Machine, frame: Frame) -> None:
    vm.leave(vm.semantics.generator(frame))


def yield_value(vm: Machine, frame: Frame) -> None:
    vm.leave(vm.pair(False, frame.stack.pop()))


def take_resumption(vm: Machine, frame: Frame) -> None:
    """value, thrown -- value"""
    if vm.semantics.peek(frame.stack.pop()):
        raise Raised(frame.stack.pop())


def continue_delegation(offset: int) -> Action:
    """Go back to a `yield from`, past the action that says nothing was thrown."""

    def action(vm: Machine, frame: Frame) -> None:
        frame.pc = frame.program.entries[offset] + 1

    return action


def raise_top(vm: Machine, frame: Frame) -> None:
    raise Raised(frame.stack.pop())


def reraise_top(vm: Machine, frame: Frame) -> None:
    raise Raised(frame.stack.pop(), again=True)


def start_handling(vm: Machine, frame: Frame) -> None:
    """raised -- previous, raised"""
    previous = frame.handled[-1] if frame.handled else vm.semantics.constant(None)
    frame.handled.append(frame.stack[-1])
    frame.stack.insert(-1, previous)


def stop_handling(vm: Machine, frame: Frame) -> None:
    frame.handled.pop()


def _settle(frame: Frame, base: int, result: Any) -> None:
    frame.stack[base:] = () if result is ENTERED else (result,)


def _is_method(frame: Frame) -> bool:
    code = frame.program.code
    return code.co_argcount > 0 and "__class__" in code.co_freevars


def _call_super(vm: Machine, frame: Frame, callee: Any) -> Any:
    program = frame.program
    owner = frame.locals[program.slots.index("__class__")]
    boxed = vm.semantics.constant(program.slots[0] in program.cells)
    return vm.semantics.apply(
        vm, primitives.implicit_super, [callee, owner, frame.locals[0], boxed]
    )
