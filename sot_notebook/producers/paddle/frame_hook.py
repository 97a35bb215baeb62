"""Keeps our code from SOT, which is offered every new Python frame for translation."""

import functools
from collections import deque
from typing import Any

from sot_notebook.support.frames import is_own
from sot_notebook.support.patches import Function, Patches
from sot_notebook.support.weak import WeakValueMap

CALLBACK = "paddle.jit.sot.translate:eval_frame_callback"

IGNORE: Function = deque(maxlen=0).append
"""A hook that does nothing, and has no frame."""


def pass_over_own_frames(patches: Patches, capability: str) -> bool:
    """Keep SOT from translating this package's frames, and return whether that worked.

    Paddle's own list of folders to pass over would do, but nothing can be taken off it.
    """
    answer = patches.find("paddle.jit.sot.opcode_translator.custom_code:CustomCode", capability)

    def filtering(translate: Function) -> Function:
        def callback(frame: Any, **options: object) -> object:
            own = is_own(frame.f_code.co_filename)
            return answer(None, False) if own else translate(frame, **options)

        return callback

    return answer is not None and patches.replace(CALLBACK, capability, filtering)


class DetachableHooks:
    """Hooks that Paddle may keep for longer than the block. After it they run none of our code."""

    def __init__(self) -> None:
        self._hooks: WeakValueMap[Any] = WeakValueMap()

    def make(self, function: Function, *bound: object, afterwards: Function = IGNORE) -> Function:
        hook = functools.partial(function, *bound)
        vars(hook)["afterwards"] = afterwards
        self._hooks[id(hook)] = hook
        return hook

    def close(self) -> None:
        for hook in self._hooks.values():
            hook.__setstate__((hook.afterwards, (), {}, None))
