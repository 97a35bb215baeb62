"""Lets `torch.utils.swap_tensors` pass over our weak references.

`Module.to` swaps the contents of distributed parameters, and refuses if anything refers to one
weakly. Ours stay true: they refer to the object, and that keeps its place in the model.
"""

import weakref
from types import ModuleType

import torch

from sot_notebook.support.weak import OwnReference

MODULE = "torch.utils:weakref"
_holders: set[int] = set()


def without_ours(original: ModuleType) -> ModuleType:
    """What takes the place of `MODULE`."""

    def getweakrefs(target: object) -> list[object]:
        return [it for it in original.getweakrefs(target) if type(it) is not OwnReference]

    copy = ModuleType(weakref.__name__)
    vars(copy).update(vars(original), getweakrefs=getweakrefs)
    return copy


def outlast(holder: object, has_distributed: bool) -> None:
    """Keep passing over them until `holder` has been collected, if the program is one that swaps.

    Our references go with the run's own objects, which wait for the garbage collector.
    """
    if has_distributed or torch.__future__.get_swap_module_params_on_conversion():
        torch.utils.weakref = without_ours(weakref)
        _holders.add(id(holder))
        weakref.finalize(holder, _collected, id(holder))


def _collected(holder: int) -> None:
    _holders.discard(holder)
    if not _holders:
        torch.utils.weakref = weakref
