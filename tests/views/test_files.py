import errno
import json
import os
from dataclasses import astuple, replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sot_notebook.trace import schema
from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.decoding import decode
from sot_notebook.trace.encoding import encode
from sot_notebook.trace.files import load, save
from sot_notebook.trace.location import Location
from sot_notebook.trace.numerics import Checked, Numerics
from sot_notebook.trace.translation import Step, Translation, Value

seeded = settings(
    derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
PLACE = Location("/data/模型.py", 3, 'naïve = "\\" # 😀 \udcff', columns=(0, 5))
NAN, INF = float("nan"), float("inf")
RUN = Numerics(
    "engine",
    "Python 3.11",
    hits=(
        Checked("exp", "t", "float16", 4, 1, 1, 0, INF, -INF, NAN, PLACE),
        Checked("exp", "t", "float16", 4, 0, 0, 4, 1.0, -0.0, 0.0),
        Checked("exp", "t", "float16", 4, 0, 0, 4, 1.0, 0.0, 0.0),
    ),
)


def values_of(shape):
    match shape:
        case schema.Nullable(inner):
            return st.none() | values_of(inner)
        case schema.Sequence(item):
            return st.lists(values_of(item), max_size=2).map(tuple)
        case schema.Fixed(parts):
            return st.tuples(*map(values_of, parts))
        case schema.Record(cls, fields):
            return st.builds(cls, **{name: values_of(field) for name, field in fields.items()})
        case schema.Scalar(_, choices) if choices:
            return st.sampled_from(choices)
    text = st.text(max_size=5)
    scalars = {"int": st.integers(), "float": st.floats(), "bool": st.booleans(), "text": text}
    return scalars[shape.name]


runs = st.one_of(values_of(schema.shape_of(cls)) for cls in (Translation, Diagnosis, Numerics))


def spelled(run):
    """Compares NaN and the sign of zero, which == does not."""
    return type(run), repr(astuple(run))


@pytest.fixture
def path(tmp_path):
    save(RUN, tmp_path / "run é.json")
    return tmp_path / "run é.json"


def refusal(path, **limits):
    with pytest.raises(ValueError, match=path.name) as caught:
        load(path, **limits)
    return str(caught.value)


@seeded
@given(runs)
def test_any_run_loads_as_it_was_saved(path, run):
    save(run, path)
    assert spelled(load(path)) == spelled(run)


def test_odd_floats_and_text_survive_as_strict_json(path):
    assert spelled(load(path)) == spelled(RUN)
    assert "模型" in path.read_text(encoding="utf-8")
    json.loads(path.read_bytes(), parse_constant=pytest.fail)


def test_equal_records_are_stored_once():
    def step(number):
        return Step(number, "NOP", 0, 0, replace(PLACE), (), (Value("x" * 99),), (), (), ())

    encoded = encode(Translation("engine", "", steps=tuple(map(step, range(1000)))))
    assert encoded.count(b"x" * 99) == 1
    assert len(encoded) < 40 * 1000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_reformatted_file_loads_the_same(path, encoding):
    text = json.dumps(json.loads(path.read_bytes()), indent="\t", sort_keys=True)
    path.write_bytes(text.replace("1.0,", "1,").replace("\n", "\r\n").encode(encoding))
    assert spelled(load(path)) == spelled(RUN)


def test_a_file_cut_anywhere_is_called_cut(path):
    whole = path.read_bytes().strip()
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        assert "cut short" in refusal(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b'{"cells": []}', "not a sot_notebook trace"),
        (b"[1, 2]", "not a sot_notebook trace"),
        (b"<!doctype html>", "not a sot_notebook trace"),
        (b"\x80\x04\x95 a pickle", "not a sot_notebook trace"),
        (b'{"a": 1,, }', "not valid JSON"),
        (b'{"format": "sot_notebook", "version": 2}', "version 2, which is newer"),
        (b'{"format": "sot_notebook", "version": 1, "kind": "Popen"}', "kind is 'Popen'"),
        pytest.param(b"[" * 1_000_000, "deeper than the limit of 200", id="deep"),
    ],
)
def test_a_refusal_names_the_cause(path, content, cause):
    path.write_bytes(content)
    assert cause in refusal(path)


def test_the_limits_can_be_set(path):
    assert "larger than the limit of 100 bytes" in refusal(path, max_bytes=100)
    assert "deeper than the limit of 2 " in refusal(path, max_depth=2)


def test_brackets_in_text_are_not_nesting(path):
    run = replace(RUN, title='\\"' + "[" * 500, hits=())
    save(run, path)
    assert load(path) == run


def slots(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from slots(child)


@settings(seeded, max_examples=300)
@given(st.data())
def test_a_damaged_file_gives_a_sound_run_or_a_refusal(path, data):
    document = json.loads(encode(RUN))
    holder, key = data.draw(st.sampled_from(list(slots(document))))
    holder[key] = data.draw(st.sampled_from([None, True, -1, 10**400, 0.5, "x", [], [[]], {}]))
    path.write_text(json.dumps(document))
    try:
        run = load(path)
    except ValueError as error:
        assert str(error).startswith(f"Cannot load {path}: it is")
    else:
        assert spelled(decode(json.loads(encode(run)))) == spelled(run)


def test_columns_may_be_added_and_optional_ones_left_out():
    document = json.loads(encode(Numerics("torch", "here", title="old")))
    table = document["tables"]["Numerics"]
    table["names"][table["names"].index("title")] = "added_later"
    assert decode(document) == Numerics("torch", "here")
    table["names"][table["names"].index("producer")] = "renamed"
    with pytest.raises(ValueError, match="lacks the column producer"):
        decode(document)


def test_a_full_disk_leaves_the_earlier_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"No space left.*{path.name}"):
        save(replace(RUN, title="new"), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_a_link_and_the_files_permissions(path):
    path.chmod(0o600)
    link = path.with_name("link.json")
    link.symlink_to(path)
    save(replace(RUN, title="new"), link)
    assert link.is_symlink()
    assert load(path).title == "new"
    assert path.stat().st_mode & 0o777 == 0o600
