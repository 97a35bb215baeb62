"""A fault in one line of a random model is found, and rounding or other spellings are not."""

import os
from functools import partial

import pytest

from tests.autograd.cells import PRODUCER_PARAMS
from tests.comparison.kit import Kit, fingerprinted, quietly_compare
from tests.comparison.random_models import RandomModel

SEEDS = range(int(os.environ.get("SOT_NOTEBOOK_SEEDS", "6")))
each_seed = pytest.mark.parametrize("seed", SEEDS)
each_producer = pytest.mark.parametrize("producer", PRODUCER_PARAMS)


def compared(model, producer, *second):
    programs = model.program(model.as_written()), model.program(*second)
    return quietly_compare(*(fingerprinted(program, producer) for program in programs))


@each_seed
@each_producer
@pytest.mark.parametrize("is_respelled", [False, True])
def test_the_changed_line_is_named(seed, producer, is_respelled):
    model = RandomModel(seed)
    spellings = model.respelled() if is_respelled else model.as_written()
    faulty = model.random.randrange(len(spellings))
    spellings[faulty] = 2
    comparison = compared(model, producer, spellings)
    assert comparison.first is not None, comparison
    found = comparison.first.phase, comparison.first.step, comparison.first.origin.lineno
    assert found == ("forward", 1, faulty + 2), comparison


@each_seed
@each_producer
def test_other_spellings_agree(seed, producer):
    model = RandomModel(seed)
    comparison = compared(model, producer, model.respelled())
    assert comparison.verdict == "agree", comparison


# Paddle has no half-precision kernels on a CPU.
@each_seed
@pytest.mark.parametrize("producer", [PRODUCER_PARAMS[0], PRODUCER_PARAMS[2]])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_lower_precision_agrees(seed, producer, dtype):
    fw, model = Kit(producer).fw, RandomModel(seed)
    if producer == "torch":
        lowered = partial(fw.autocast, "cpu", getattr(fw, dtype))
    else:
        lowered = partial(fw.amp.auto_cast, dtype=dtype)
    comparison = compared(model, producer, model.as_written(), lowered)
    assert comparison.verdict == "agree", comparison
    assert "largest difference" in str(comparison)
