"""Choosing a device, moving between the two, and what is said when the GPU fails."""

import copy
import gc
import os
import subprocess
import sys
import weakref
from contextlib import nullcontext

import numpy as np
import pytest

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.engine.core.state import state


def python(source, **environment):
    command = [sys.executable, "-c", f"import sot_notebook.engine as paddle\n{source}"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_the_cpu_needs_no_numba():
    done = python("import sys; paddle.ones([2]).cpu().sum(); print('numba' in sys.modules)")
    assert done.stdout == "False\n"


def test_without_a_gpu_the_error_says_what_to_install():
    source = "print(paddle.is_compiled_with_cuda(), paddle.get_device()); paddle.set_device('gpu')"
    done = python(source, NUMBA_ENABLE_CUDASIM="0", CUDA_VISIBLE_DEVICES="")
    assert done.stdout == "False cpu\n"
    assert "RuntimeError: The GPU cannot be used: no GPU was found" in done.stderr
    assert "pip install 'sot_notebook[cuda]'" in done.stderr


@pytest.mark.parametrize("name", ["gpu:1", "xpu", 0])
def test_other_devices_are_refused(name):
    with pytest.raises(ValueError, match="runs on 'cpu' and 'gpu:0'"):
        paddle.set_device(name)
    assert paddle.get_device() == "cpu"


def test_set_device_chooses_where_new_tensors_go(backend):
    before = paddle.ones([2])
    assert paddle.set_device("gpu") == paddle.CUDAPlace(0)
    made = paddle.to_tensor([1]), paddle.arange(2), paddle.nn.Linear(1, 1).weight
    stayed = before[[0]] > 0, before.new_zeros(before.shape), paddle.ones([1], device="cpu")
    assert paddle.get_device() == "gpu:0"
    assert {tensor.place.device for tensor in made} == {"gpu:0"}
    assert {tensor.place.device for tensor in stayed} == {"cpu"}
    assert repr(made[0]).startswith("Tensor(shape=[1], dtype=int64, place=Place(gpu:0)")


def test_a_gradient_goes_back_to_the_device_of_its_leaf(backend):
    here = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    there = paddle.to_tensor([3.0, 4.0], place="gpu", stop_gradient=False)
    product = here * there
    (product.cpu().sum() + here.cuda().sum() + there.sum()).backward()
    assert product.place.is_gpu_place()
    assert (here.grad.place, here.grad.tolist()) == (here.place, [4, 5])
    assert (there.grad.place, there.grad.tolist()) == (there.place, [2, 3])


def test_a_layer_moves_with_its_gradients_and_copies_stay_put(backend, tmp_path):
    layer = paddle.nn.Linear(2, 1)
    layer(paddle.ones([1, 2])).backward()
    weights = layer.weight.tolist()
    twin = copy.deepcopy(layer.to("gpu"))
    paddle.save(twin.state_dict(), tmp_path / "weights")
    for tensor in layer.weight, layer.weight.grad, twin.weight:
        assert tensor.place.is_gpu_place()
    assert paddle.load(tmp_path / "weights")["weight"].tolist() == weights
    assert layer.to("cpu").weight.place.is_cpu_place()


def test_a_write_reaches_views_and_can_be_undone(backend, monkeypatch):
    x = paddle.arange(6, device="gpu").reshape([2, 3])
    row = x[1]
    monkeypatch.setattr(state, "undo", [])
    row[1:] = row[:-1]
    x[0] = np.array([7, 8, 9])
    assert (x.tolist(), x.inplace_version) == ([[7, 8, 9], [3, 3, 4]], 2)
    for undo in reversed(state.undo):
        undo()
    assert (row.tolist(), x.inplace_version) == ([3, 4, 5], 0)


def test_a_host_tensor_takes_values_from_the_gpu(backend):
    x = paddle.zeros([2])
    x.copy_(paddle.ones([2], device="gpu"))
    assert (x.place.device, x.tolist()) == ("cpu", [1, 1])


def test_the_checker_measures_on_the_gpu(backend, capsys, monkeypatch):
    values = [1.0, 0.0, -3.0, 4.0]
    inputs = paddle.to_tensor(values), paddle.to_tensor(values, place="gpu")
    monkeypatch.delattr(backend, "download")
    paddle.set_flags({"FLAGS_check_nan_inf": True, "FLAGS_check_nan_inf_level": 3})
    try:
        for x in inputs:
            (x * 2).log()
    finally:
        paddle.set_flags({"FLAGS_check_nan_inf": False, "FLAGS_check_nan_inf_level": 0})
    lines = capsys.readouterr().out.splitlines()
    assert "num_nan=1, num_inf=1" in lines[3]
    assert lines[2:] == [line.replace("=cpu", "=gpu:0") for line in lines[:2]]


@pytest.fixture
def failing_division(backend, monkeypatch):
    """As on a GPU, the launch returns and the error waits for the next synchronisation."""
    errors, run = [], backend.run

    def launch(op, arrays, attrs):
        if op.name == "divide":
            errors.append(OSError("CUDA_ERROR_ILLEGAL_ADDRESS"))
        return run(op, arrays, attrs)

    def synchronize():
        if errors:
            raise errors.pop()

    monkeypatch.setattr(backend, "run", launch)
    monkeypatch.setattr(backend, "synchronize", synchronize)
    yield
    paddle.set_flags({"FLAGS_check_cuda_error": False})


@pytest.mark.parametrize("watcher", ["flag", "diagnosis"])
def test_a_device_error_names_its_node_and_forward_line(failing_division, watcher):
    paddle.set_flags({"FLAGS_check_cuda_error": watcher == "flag"})
    x = paddle.to_tensor([2.0], place="gpu", stop_gradient=False)
    with (
        pytest.raises(RuntimeError, match=r"failed in divide.*ILLEGAL_ADDRESS") as raised,
        nullcontext() if watcher == "flag" else sot_notebook.backward_debug() as report,
    ):
        logs = (x * 2).log()
        logs.sum().backward()
    (note,) = raised.value.__notes__
    assert "LogGradNode" in note and "logs = (x * 2).log()" in note
    if watcher == "diagnosis":
        (finding,) = report.findings
        assert (finding.node, finding.origin.line) == ("LogGradNode", "logs = (x * 2).log()")


def test_an_earlier_error_is_not_laid_to_the_first_op_that_waits(failing_division):
    x = paddle.ones([1], device="gpu")
    (x / x).exp()
    paddle.set_flags({"FLAGS_check_cuda_error": True})
    with pytest.raises(RuntimeError, match="in a kernel from before exp"):
        x.exp()


def test_memory_that_was_in_a_garbage_cycle_is_still_usable(backend):
    x = paddle.ones([5], "int16", device="gpu")
    x.itself, memory = x, weakref.ref(x._array.data)
    del x
    gc.collect()
    # numba frees device memory as soon as a weak reference to it dies.
    assert memory() is not None


def test_spare_memory_is_given_back_before_giving_up(backend, monkeypatch):
    class OutOfMemory(Exception):
        code = 2

    def refuse(count, dtype):
        raise OutOfMemory

    first = paddle.ones([3], "int16", device="gpu")._array.data
    assert paddle.ones([3], "int16", device="gpu")._array.data is first
    monkeypatch.setattr(backend.memory.cuda, "device_array", refuse)
    with pytest.raises(MemoryError, match="no room for another 4,398,046,511,104 bytes"):
        paddle.ones([1 << 40], device="gpu")
    assert not any(backend.memory._spare.values())
