"""Random tensors. The generator is a seed and a count of draws, so a draw is easy to undo."""

import operator
import secrets
import threading
from collections.abc import Sequence

from sot_notebook.engine.core.devices import Device
from sot_notebook.engine.core.state import graph_op, state
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.functions.arguments import Integers, Name, integers, method, number
from sot_notebook.engine.functions.creation import cast, dtype_or_default
from sot_notebook.engine.ops import creation, ordering
from sot_notebook.engine.ops.creation import Key, placed
from sot_notebook.engine.ops.dtypes import DType, DTypeLike, float64, int64

_key: Key = secrets.randbits(63), 0
_lock = threading.Lock()


def seed(seed: int) -> None:
    set_rng_state([(operator.index(seed) % 2**64, 0)])


def get_rng_state() -> list[Key]:
    return [_key]


def set_rng_state(state_list: Sequence[Key]) -> None:
    global _key
    try:
        ((start, draws),) = state_list
        _key = operator.index(start), operator.index(draws)
    except (TypeError, ValueError):
        raise ValueError("set_rng_state needs what get_rng_state returned") from None


def next_key() -> Key:
    """The key of one draw from the generator."""
    global _key
    with _lock:
        key = _key
        if state.undo is not None:
            state.undo.append(lambda: set_rng_state([key]))
        _key = key[0], key[1] + 1
    return key


def _floating(action: str, dtype: DTypeLike | None) -> DType:
    chosen = dtype_or_default(dtype)
    if not chosen.is_floating:
        raise TypeError(f"{action} needs a floating dtype, not {chosen.name}")
    return chosen


@graph_op
def uniform(
    shape: Integers,
    dtype: DTypeLike | None = None,
    min: float = 0.0,
    max: float = 1.0,
    seed: int = 0,
    name: Name = None,
    *,
    device: Device = None,
) -> Tensor:
    """A `seed` other than 0 fixes the draw and leaves the generator alone."""
    chosen, low, high = _floating("uniform", dtype), number(min), number(max)
    unit = placed(creation.uniform, device)(
        shape=integers(shape), dtype=chosen, key=(seed, 0) if seed else next_key()
    )
    return cast(unit if (low, high) == (0, 1) else unit.scale(high - low, low), chosen)


@graph_op
def rand(
    shape: Integers, dtype: DTypeLike | None = None, name: Name = None, *, device: Device = None
) -> Tensor:
    return uniform(shape, dtype, device=device)


@graph_op
def randn(
    shape: Integers, dtype: DTypeLike | None = None, name: Name = None, *, device: Device = None
) -> Tensor:
    chosen = _floating("randn", dtype)
    draw = placed(creation.gaussian, device)
    return cast(draw(shape=integers(shape), dtype=chosen, key=next_key()), chosen)


@graph_op
def standard_normal(shape: Integers, dtype: DTypeLike | None = None, name: Name = None) -> Tensor:
    return randn(shape, dtype)


@graph_op
def normal(
    mean: float | Tensor = 0.0,
    std: float | Tensor = 1.0,
    shape: Integers | None = None,
    name: Name = None,
) -> Tensor:
    like = mean if isinstance(mean, Tensor) else std
    if isinstance(like, Tensor):
        return randn_like(like) * std + mean
    if shape is None:
        raise ValueError("normal needs a shape when mean and std are both numbers")
    return randn(shape).scale(std, mean)


@graph_op
def rand_like(input: Tensor, *, dtype: DTypeLike | None = None) -> Tensor:
    return rand(input.shape, dtype or input.dtype, device=input.place)


@graph_op
def randn_like(x: Tensor, dtype: DTypeLike | None = None, name: Name = None) -> Tensor:
    return randn(x.shape, dtype or x.dtype, device=x.place)


@graph_op
def randint(
    low: int = 0,
    high: int | None = None,
    shape: Integers = (1,),
    dtype: DTypeLike | None = None,
    name: Name = None,
) -> Tensor:
    low, high = integers([0, low] if high is None else [low, high])
    drawn = placed(creation.randint, None)(
        shape=integers(shape), low=low, high=high, key=next_key()
    )
    return cast(drawn, dtype or int64)


@graph_op
def randperm(
    n: int, dtype: DTypeLike = "int64", name: Name = None, *, device: Device = None
) -> Tensor:
    return cast(
        ordering.argsort(rand([n], float64, device=device), axis=0, descending=False), dtype
    )


@graph_op
def bernoulli(x: Tensor, *, name: Name = None) -> Tensor:
    return cast(rand_like(x, dtype=float64) < x._alias(), x.dtype)


@method
def multinomial(
    x: Tensor, num_samples: int = 1, replacement: bool = False, name: Name = None
) -> Tensor:
    """Indices into the last axis, drawn in proportion to the weights there."""
    weights = cast(x._alias(), float64)
    needed = 1 if replacement else num_samples
    valid = (weights >= 0) & weights.isfinite()
    if not (valid.all() & ((weights > 0).sum(-1) >= needed).all()):
        raise ValueError(
            f"multinomial({describe(x)}): weights must be finite and not negative, "
            f"with at least {needed} above zero in each row"
        )
    if not replacement:
        # Exponential clocks with these rates ring in the order of successive draws.
        return (-rand_like(weights).log() / weights).argsort()[..., :num_samples]
    running = weights.cumsum(-1).unsqueeze(-2)
    shares = rand([*x.shape[:-1], num_samples, 1], float64, device=x.place)
    return (running <= shares * running[..., -1:]).sum(-1)
