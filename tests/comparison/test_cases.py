"""Each pair of runs parts where its case says, on each framework and between them."""

import pytest

from tests.comparison import portable_cases, torch_cases

PAIRS = [
    pytest.param("engine", "engine"),
    pytest.param("paddle", "paddle", marks=pytest.mark.paddle),
    pytest.param("torch", "torch", marks=pytest.mark.torch),
    pytest.param("paddle", "engine", marks=pytest.mark.paddle),
    pytest.param("engine", "torch", marks=pytest.mark.torch),
    pytest.param("torch", "paddle", marks=[pytest.mark.paddle, pytest.mark.torch]),
]


@pytest.mark.parametrize(("first", "second"), PAIRS)
@pytest.mark.parametrize("name", portable_cases.CASES)
def test_a_portable_case(name, first, second):
    portable_cases.CASES[name].check(first, second)


@pytest.mark.torch
@pytest.mark.parametrize("name", torch_cases.CASES)
def test_a_pytorch_case(name):
    torch_cases.CASES[name].check("torch", "torch")
