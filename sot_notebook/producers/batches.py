"""Reads what a batch sampler gave."""

import numpy as np


def dataset_indices(drawn: object) -> list[int] | None:
    """A copy of a batch's indices, if they are whole numbers. A stream's samples have none."""
    if not isinstance(drawn, list | tuple | range | np.ndarray):
        return None
    is_whole = all(isinstance(index, int | np.integer) for index in drawn)
    return [int(index) for index in drawn] if is_whole else None
