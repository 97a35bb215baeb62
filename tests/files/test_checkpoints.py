"""`save` and `load`, alone and across the engine and real Paddle."""

import os
import pickle
import signal
from collections import OrderedDict
from fractions import Fraction
from importlib import import_module

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import sot_notebook.engine as engine
from tests.files.seeded import corrupted, seeded

STATE = {"w": np.ones((2, 3), np.float32), "epoch": np.int64(3), "name": "é"}
KEYS = st.sampled_from(["w", 0, (1, "a")])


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
    writer.save({"epoch": 3, "model": {"w": weight}, "named": [("w", weight)]}, path)
    nested = reader.load(path)
    assert (nested["epoch"], nested["model"]["w"].tolist()) == (3, [[1.5, -2.0]])
    assert [(name, w.tolist()) for name, w in nested["named"]] == [("w", [[1.5, -2.0]])]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state"


def refusal(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"Cannot load .*state: ") as caught:
        engine.load(path)
    return str(caught.value)


def spelled(value):
    """Tells apart what == does not: types, dtypes, NaN and the sign of zero."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, repr(value.tolist())
    if isinstance(value, dict):
        return {key: spelled(item) for key, item in value.items()}
    return type(value)(map(spelled, value)) if isinstance(value, list | tuple) else repr(value)


shapes = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=2)
dtypes = st.sampled_from(["?", "u1", "i8", "f2", "f4", ">f8", "c8", "U2"])
leaves = st.one_of(
    arrays.arrays(dtypes, shapes).map(np.transpose),
    *(st.none(), st.integers(), st.floats(), st.text(max_size=2), st.binary(max_size=2)),
    st.floats(width=32).map(np.float32),
)
states = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner) | st.tuples(st.just("name"), inner) | st.dictionaries(KEYS, inner)
    ),
    max_leaves=4,
)


@settings(seeded, max_examples=100)
@given(states, st.integers(2, 4))
def test_any_state_loads_as_it_was_saved(path, state, protocol):
    engine.save(state, path, protocol)
    assert spelled(engine.load(path, return_numpy=True)) == spelled(state)


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_state_that_pickle_wrote_loads_as_tensors(path, protocol):
    path.write_bytes(pickle.dumps(OrderedDict(w=np.arange(4.0).reshape(2, 2).T), protocol))
    weight = engine.load(path)["w"]
    weight.add_(engine.ones([2, 2], "float64"))
    assert weight.tolist() == [[1, 3], [2, 4]]


def test_named_parameters_and_a_random_state_come_back_whole(path):
    generator = np.random.RandomState(7)
    engine.save([[("w", engine.to_tensor(2.0))], generator.get_state()], path)
    [(name, weight)], state = engine.load(path)
    assert (name, weight.item()) == ("w", 2.0)
    restored = np.random.RandomState()
    restored.set_state(state)
    assert restored.rand() == generator.rand()


def test_an_array_that_paddle_sliced_is_joined(path):
    table = {"w": {"OriginShape": (2, 2), "slices": ["w@@.0", "w@@.1"]}}
    state = {"w@@.0": np.arange(3), "w@@.1": np.array([3]), "UnpackBigParamInfor@@": table}
    path.write_bytes(pickle.dumps(state, 2))
    assert {name: w.tolist() for name, w in engine.load(path).items()} == {"w": [[0, 1], [2, 3]]}


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (Fraction(1, 2), "a Fraction"),
        ({Fraction(1, 2): 0}, "a Fraction"),
        (signal.SIGINT, "a Signals"),
        (np.array([None]), "an array of object"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(tmp_path, value, complaint):
    path = tmp_path / "new" / "state"
    engine.save([engine.to_tensor(7)], path)
    with pytest.raises(TypeError, match=f"cannot store {complaint}"):
        engine.save([value], path)
    assert engine.load(path)[0].tolist() == 7


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"PK\x03\x04....model/data.pkl", "but a PyTorch checkpoint"),
        (b"version https://git-lfs", "but a Git LFS pointer"),
        (b"\x80\x09.", "protocol 9, which is newer"),
        (pickle.dumps(Fraction(1, 2)), "a fractions.Fraction, which is not plain data"),
        (pickle.dumps(np.array([None])), "an array of type O8, which is not plain data"),
        (b"\x80\x02]q\x00h\x00a.", "holds itself"),
        (b"\x80\x02]r\x00\x00\x00\x01.", "memo index 16777216"),
    ],
)
def test_a_refusal_names_the_cause(path, content, cause):
    assert cause in refusal(path, content)


def test_loading_calls_nothing_that_the_file_names(path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("made")),)

    assert "mkdir, which is not plain data" in refusal(path, pickle.dumps(MakesAFolder()))
    assert not path.with_name("made").exists()


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_file_cut_anywhere_is_called_cut(path, protocol):
    whole = pickle.dumps(STATE, protocol)
    for length in range(1, len(whole)):
        assert "cut short" in refusal(path, whole[:length])


@settings(seeded, max_examples=300)
@given(corrupted(pickle.dumps(STATE, 2)) | corrupted(pickle.dumps(STATE, 4)))
def test_a_corrupted_file_gives_plain_data_or_a_refusal(path, content):
    path.write_bytes(content)
    try:
        state = engine.load(path)
    except ValueError as error:
        assert str(error).startswith(f"Cannot load {path}: it ")
    else:
        engine.save(state, path)
