"""How finely each dtype rounds."""

from functools import cache

SINGLE = 2.0**-24
_UNITS = {
    "float64": 2.0**-48,  # The projections themselves are rounded a little above 2**-53.
    "complex128": 2.0**-48,
    "float32": SINGLE,
    "complex64": SINGLE,
    "tensorfloat32": 2.0**-11,
    "float16": 2.0**-11,
    "bfloat16": 2.0**-8,
}
EXACT = 2.0**-48
_FLOAT8 = 2.0**-3


@cache
def unit(dtype: str) -> float:
    """The relative error of rounding once to this type."""
    return _UNITS.get(dtype, _FLOAT8 if "float" in dtype else EXACT)
