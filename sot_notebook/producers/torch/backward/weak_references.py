"""Lets `torch.utils.swap_tensors` pass over our weak references.

`Module.to` swaps the contents of distributed parameters, and refuses if anything refers to one
weakly. Ours stay true: they refer to the object, and that keeps its place in the model.
"""

import weakref
from types import ModuleType

from sot_notebook.support.weak import OwnReference

MODULE = "torch.utils:weakref"


def without_ours(original: ModuleType) -> ModuleType:
    """What takes the place of `MODULE`."""

    def getweakrefs(target: object) -> list[object]:
        return [it for it in original.getweakrefs(target) if type(it) is not OwnReference]

    copy = ModuleType(weakref.__name__)
    vars(copy).update(vars(original), getweakrefs=getweakrefs)
    return copy
