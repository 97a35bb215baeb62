"""Paddle's debugging flags and the files that they write."""

import os
import re
import subprocess
import sys
from importlib import import_module

import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine.core import observers

LEVEL, UNIQUE = "FLAGS_call_stack_level", "FLAGS_enable_unique_name"
CHECKSUMS = "FLAGS_tensor_md5_checksum_output_path"
BINARY = "FLAGS_tensor_md5_checksum_use_binary_format"


@pytest.fixture
def flag():
    originals = {}

    def set_flag(**flags):
        named = {f"FLAGS_{name}": value for name, value in flags.items()}
        before = paddle.get_flags(named)
        paddle.set_flags(named)
        originals.update(before | originals)

    yield set_flag
    paddle.set_flags(originals)
    assert not observers.installed


def step(value=4.0):
    x = paddle.to_tensor([value], stop_gradient=False)
    root = paddle.sqrt(x)
    total = root + root + root
    total.backward()
    return total


def test_unique_names(flag):
    flag(enable_unique_name=True)
    total = step()
    assert (total.name, total.grad_fn.name()) == ("add2_out_float32_1", "add2GradNode")


def test_stack_dumps_and_the_flags_that_they_switch_on(flag, tmp_path):
    flag(dump_api_and_gradnode_python_stack_dir=tmp_path)
    assert paddle.get_flags([LEVEL, UNIQUE]) == {LEVEL: 3, UNIQUE: True}
    step()
    calls = (tmp_path / f"api_call_stack.{os.getpid()}").read_text()
    assert re.findall(r"^(\w+) : $", calls, re.M) == ["to_tensor1", "sqrt1", "add1", "add2"]
    assert re.search(r'File ".*test_flags.py", line \d+, in step\n    root = paddle.sqrt', calls)
    nodes = (tmp_path / f"gradnode_call_stack.{os.getpid()}").read_text()
    assert re.match(r"GradNodeBase sqrt1GradNode ptr : 0x\w+ call stack: \n  File", nodes)
    flag(dump_api_and_gradnode_python_stack_dir="")
    assert paddle.get_flags([LEVEL, UNIQUE]) == {LEVEL: 1, UNIQUE: False}


def test_checksums_cover_both_passes_and_ignore_small_differences(flag, tmp_path):
    def log(name, value, **flags):
        flag(tensor_md5_checksum_output_path=tmp_path / name, **flags)
        step(value)
        flag(tensor_md5_checksum_output_path="")
        return (tmp_path / name).read_text()

    first = log("first", 4.0)
    assert re.fullmatch(r"(\w+:[0-9a-f]{32}\n){4}(\w+@Grad:[0-9a-f]{32}\n){5}", first)
    assert log("near", 4.00001) == first != log("far", 4.1)
    exact = {"tensor_md5_checksum_use_binary_format": True}
    assert log("exact", 4.0, **exact) != log("exact, near", 4.00001, **exact)


@pytest.mark.paddle
def test_checksums_equal_paddles(tmp_path):
    def log(module, path, binary):
        inputs = [module.to_tensor(x) for x in ([[1.5, -2.25], [1e-9, 1234.5678]], [1, 2], [True])]
        before = module.get_flags([UNIQUE, CHECKSUMS, BINARY])
        module.set_flags({CHECKSUMS: str(path), BINARY: binary})
        try:
            for tensor in inputs:
                tensor.clone()
        finally:
            module.set_flags(before)
            module.set_flags({UNIQUE: False})
        return [line.partition("_")[2] for line in path.read_text().splitlines()]

    real = import_module("paddle")
    for binary in False, True:
        ours = log(paddle, tmp_path / f"ours{binary}", binary)
        assert len(ours) == 3
        assert ours == log(real, tmp_path / f"theirs{binary}", binary)


def test_level_3_adds_the_forward_traceback_even_if_set_late(flag):
    total = step()
    flag(call_stack_level=3)
    with pytest.raises(RuntimeError) as caught:
        total.backward()
    note = caught.value.__notes__[0]
    assert note.startswith("Forward Traceback (most recent call last):\n  File")
    assert note.endswith("    total = root + root + root\n[GradNode < AddGradNode > error]")


def test_check_nan_inf_stops_at_the_op_forward_or_backward(flag, capsys):
    flag(check_nan_inf=True)
    with pytest.raises(RuntimeError, match=r"num_nan=1.*op=sqrt,.*root = paddle\.sqrt\(x\)"):
        step(-1.0)
    with pytest.raises(RuntimeError, match=r"num_inf=1.*op=sqrt_grad,.*root = paddle\.sqrt\(x\)"):
        step(0.0)
    assert capsys.readouterr().out.splitlines()[1] == (
        "[PRECISION] [ERROR] in [device=cpu, op=sqrt_grad, tensor=, dtype=fp32], numel=1, "
        "num_nan=0, num_inf=1, num_zero=0, max=inf, min=inf, mean=inf"
    )


@pytest.mark.parametrize(("level", "lines"), [(1, 1), (2, 2), (3, 3)])
def test_higher_check_levels_only_print(flag, capsys, level, lines):
    flag(check_nan_inf=True, check_nan_inf_level=level)
    paddle.to_tensor([70.0]).scale(1000.0).exp()
    assert len(capsys.readouterr().out.splitlines()) == lines


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("FLAGS_nope", 1, "'FLAGS_nope' is not a flag"),
        (LEVEL, 9, "an integer from 0 to 3, not 9"),
        ("FLAGS_check_nan_inf", "yes", "True or False"),
        ("FLAGS_dump_api_python_stack_path", os.path.join(os.devnull, "log"), "cannot write"),
    ],
)
def test_a_bad_flag_is_refused_and_nothing_is_set(name, value, text):
    with pytest.raises(ValueError, match=text):
        paddle.set_flags({UNIQUE: True, name: value})
    assert paddle.get_flags(UNIQUE) == {UNIQUE: False}


def test_flags_come_from_the_environment(tmp_path):
    code = (
        "import sot_notebook.engine as paddle\n"
        "print(paddle.ones([2]).name, paddle.get_flags('FLAGS_check_nan_inf'))"
    )
    variables = {
        "FLAGS_dump_api_python_stack_path": str(tmp_path / "calls"),
        "FLAGS_check_nan_inf": "true",
        "FLAGS_only_real_paddle_knows": "1",
    }
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | variables, text=True
    )
    assert output == "full1_out_float32_2 {'FLAGS_check_nan_inf': True}\n"
    assert next(tmp_path.glob("calls.*")).read_text().startswith("full1 : \n")
