"""`save` and `load`, alone and across the engine and real Paddle."""

import pickle
from fractions import Fraction
from importlib import import_module

import pytest

import sot_notebook.engine as engine


@pytest.mark.paddle
@pytest.mark.parametrize("direction", [1, -1], ids=["to Paddle", "from Paddle"])
def test_files_are_exchanged_with_paddle(direction, tmp_path):
    writer, reader = (engine, import_module("paddle"))[::direction]
    weight = writer.to_tensor([[1.5, -2.0]])
    path = str(tmp_path / "model.pdparams")
    writer.save({"w": weight, "low": weight.astype("bfloat16")}, path)
    state = reader.load(path)
    assert {name: str(tensor.dtype) for name, tensor in state.items()} == {
        "w": "paddle.float32",
        "low": "paddle.bfloat16",
    }
    assert state["low"].astype("float32").tolist() == state["w"].tolist() == [[1.5, -2.0]]
    writer.save({"epoch": 3, "model": {"w": weight}}, path)
    nested = reader.load(path)
    assert (nested["epoch"], nested["model"]["w"].tolist()) == (3, [[1.5, -2.0]])


def test_an_object_that_cannot_be_saved_leaves_the_old_file(tmp_path):
    path = tmp_path / "new" / "state"
    engine.save([engine.to_tensor(7)], path)
    with pytest.raises(TypeError, match="cannot store a Fraction"):
        engine.save([Fraction(1, 2)], path)
    assert engine.load(path)[0].tolist() == 7


@pytest.mark.parametrize("data", [b"", pickle.dumps([1.0] * 9)[:20], pickle.dumps(Fraction(1, 2))])
def test_a_cut_file_or_one_that_holds_objects_is_refused(data, tmp_path):
    (tmp_path / "state").write_bytes(data)
    with pytest.raises(ValueError, match="state is not a checkpoint"):
        engine.load(tmp_path / "state")
