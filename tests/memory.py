import gc
import sys


def allocated_blocks():
    """Python's live allocations, apart from the thousands of names that its caches may hold."""
    gc.collect()
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    return sys.getallocatedblocks()
